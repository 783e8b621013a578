#include "common/kafka/first_start.h"

#include <stdatomic.h>

#include "common/background.h"
#include "common/backoff.h"
#include "common/hash_table.h"
#include "common/kafka/reader.h"
#include "common/log.h"
#include "common/loop.h"
#include "common/timer.h"

enum { LEARNING_PATIENCE_MS = 30000, CANCEL_POLL_MS = 100, LONGEST_ENTRY_NAME = 400 };

/* One list of topics, and what is known of it. The job's thread owns it while it runs. */
struct start_attempt {
    char **entries;
    struct arena arena;
    struct arena scratch;             /* of one try */
    struct kafka_offsets *partitions; /* as first seen, so that waiting for the store skips nothing more */
    size_t count;
    GHashTable *places; /* NULL until it has worked */
    struct error error;
};

struct first_start {
    struct first_start_options options;
    struct event_base *base;
    struct start_attempt attempt;
    char **next_entries; /* a list that is yet to be taken up */
    struct background_job *job;
    struct timer *retry;
    struct backoff backoff;
    atomic_bool is_cancelled;
    bool has_warned;
};

GHashTable *position_table_new(void)
{
    return string_table_new(g_free);
}

void position_table_set(GHashTable *table, const char *name, struct log_position position)
{
    g_hash_table_insert(table, g_strdup(name), g_memdup2(&position, sizeof position));
}

/* A topic's name has no colon, so this is never a partition's name. */
static const char *name_entry(struct start_attempt *attempt, const char *entry)
{
    return arena_format(&attempt->scratch, "%.*s", LONGEST_ENTRY_NAME, entry);
}

static const char *name_partition(struct start_attempt *attempt, const struct kafka_offsets *partition)
{
    char name[PARTITION_NAME_SIZE];
    partition_name_format(name, partition->topic, partition->partition);
    return arena_copy(&attempt->scratch, text_from(name)).data;
}

struct learning {
    struct kafka_reader *reader;
    struct event_base *base;
    size_t left;
};

struct learner {
    const struct kafka_offsets *partition;
    struct log_position *position;
};

static void end_learner(void *context, void *cursor)
{
    struct learning *learning = context;
    const struct kafka_offsets *partition = ((struct learner *)cursor)->partition;
    kafka_reader_stop(learning->reader, partition->topic, partition->partition);
    if (--learning->left == 0)
        event_base_loopbreak(learning->base);
}

static void on_checked(void *context, void *cursor, struct log_position position)
{
    *((struct learner *)cursor)->position = position;
    end_learner(context, cursor);
}

static size_t on_messages(void *context, void *cursor, const struct log_record *records, size_t count)
{
    (void)records;
    end_learner(context, cursor);
    return count;
}

static void on_end(void *context, void *cursor, int64_t next_offset)
{
    (void)next_offset;
    end_learner(context, cursor);
}

static void on_stopped(void *context, void *cursor, const struct log_stop *stop)
{
    (void)stop;
    end_learner(context, cursor);
}

/* Has each place name its last message, so that it means nothing in a re-created topic. */
static bool learn_last_messages(struct first_start *first, GHashTable *places)
{
    static const struct kafka_reader_events events = {on_messages, on_end,     on_stopped,
                                                      NULL,        on_checked, NULL};
    struct start_attempt *attempt = &first->attempt;
    struct learning learning = {.base = loop_new(&attempt->error)};
    if (!learning.base)
        return false;
    learning.reader = kafka_reader_new(first->options.settings, first->options.group_id, learning.base,
                                       &events, &learning, &attempt->error);
    struct learner *learners = ARENA_NEW(&attempt->scratch, struct learner, attempt->count);
    for (size_t i = 0; learning.reader && i < attempt->count; i++) {
        const struct kafka_offsets *partition = &attempt->partitions[i];
        learners[i] =
            (struct learner){partition, g_hash_table_lookup(places, name_partition(attempt, partition))};
        if (!learners[i].position)
            continue;
        kafka_reader_start(learning.reader, partition->topic, partition->partition, *learners[i].position,
                           &learners[i]);
        learning.left++;
    }
    for (int waited_ms = 0; learning.left > 0 && !first->is_cancelled && waited_ms < LEARNING_PATIENCE_MS;
         waited_ms += CANCEL_POLL_MS) {
        event_base_loopexit(learning.base, &(struct timeval){.tv_usec = CANCEL_POLL_MS * 1000L});
        event_base_dispatch(learning.base);
    }
    bool is_done =
        learning.reader &&
        (learning.left == 0 || error_set(&attempt->error, "%zu partitions can't be read", learning.left));
    kafka_reader_free(learning.reader);
    event_base_free(learning.base);
    return is_done;
}

/* Progress shows that an entry has been used even where no record of it was kept. */
static bool was_used(struct start_attempt *attempt, const char *entry, GHashTable *stored)
{
    for (size_t i = 0; i < attempt->count; i++) {
        if (attempt->partitions[i].committed != KAFKA_NO_COMMIT &&
            kafka_topic_matches(entry, attempt->partitions[i].topic))
            return true;
    }
    return g_hash_table_contains(stored, name_entry(attempt, entry));
}

/* Adds to `places` those of the partitions that only unused entries cover. False if one is unknown. */
static bool choose_places(struct first_start *first, GHashTable *stored, GHashTable *places)
{
    struct start_attempt *attempt = &first->attempt;
    g_autoptr(GPtrArray) used = g_ptr_array_new();
    for (char **entry = attempt->entries; *entry; entry++) {
        if (was_used(attempt, *entry, stored))
            g_ptr_array_add(used, *entry);
    }
    const struct string_list used_entries = {(const char **)used->pdata, used->len};
    for (struct kafka_offsets *partition = attempt->partitions;
         partition < attempt->partitions + attempt->count; partition++) {
        const char *name = name_partition(attempt, partition);
        if (kafka_topics_cover(used_entries, partition->topic) || g_hash_table_contains(stored, name))
            continue;
        if (!partition->is_answered)
            return false;
        int64_t offset = first->options.start == KAFKA_START_LATEST ? partition->end : partition->since;
        if (offset > 0)
            position_table_set(places, name, (struct log_position){.offset = offset});
    }
    return true;
}

static void ask_again(struct start_attempt *attempt, rd_kafka_t *client)
{
    struct kafka_offsets *open = ARENA_NEW(&attempt->scratch, struct kafka_offsets, attempt->count);
    size_t count = 0;
    for (size_t i = 0; i < attempt->count; i++) {
        attempt->partitions[i].subject = &attempt->partitions[i];
        if (!attempt->partitions[i].is_answered)
            open[count++] = attempt->partitions[i];
    }
    kafka_offsets_ask(client, open, count, &attempt->arena, &attempt->error);
    for (size_t i = 0; i < count; i++)
        *(struct kafka_offsets *)open[i].subject = open[i];
}

/* The offsets are taken before the store is read. If two instances start together, the one that writes last
 * then skips nothing that was sent after the other became ready. */
static bool look_up_partitions(struct first_start *first)
{
    struct start_attempt *attempt = &first->attempt;
    const struct first_start_options *options = &first->options;
    const struct kafka_offsets model = {
        .questions = (options->start == KAFKA_START_LATEST ? KAFKA_ASK_END : KAFKA_ASK_SINCE) |
                     (options->store.find_progress ? 0 : KAFKA_ASK_COMMIT),
        .since_ms = options->start};
    const struct string_list topics = {(const char **)attempt->entries, g_strv_length(attempt->entries)};
    if (attempt->partitions)
        ask_again(attempt, options->client);
    else
        attempt->partitions = kafka_offsets_of_topics(options->client, topics, model, &attempt->count,
                                                      &attempt->arena, &attempt->error);
    return attempt->partitions;
}

static void settle(void *context)
{
    struct first_start *first = context;
    struct start_attempt *attempt = &first->attempt;
    const struct position_store *store = &first->options.store;
    arena_reset(&attempt->scratch);
    if (!look_up_partitions(first))
        return;
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (char **entry = attempt->entries; *entry; entry++)
        g_ptr_array_add(names, (void *)name_entry(attempt, *entry));
    for (size_t i = 0; i < attempt->count; i++)
        g_ptr_array_add(names, (void *)name_partition(attempt, &attempt->partitions[i]));
    g_autoptr(GHashTable) stored = position_table_new();
    g_autoptr(GHashTable) added = position_table_new();
    if (!store->read(store->context, names, stored, &attempt->error) ||
        (store->find_progress &&
         !store->find_progress(store->context, attempt->partitions, attempt->count, &attempt->error)) ||
        !choose_places(first, stored, added) ||
        (g_hash_table_size(added) > 0 && !learn_last_messages(first, added)))
        return;
    for (char **entry = attempt->entries; *entry; entry++) {
        if (!g_hash_table_contains(stored, name_entry(attempt, *entry)))
            position_table_set(added, name_entry(attempt, *entry), (struct log_position){0});
    }
    if (g_hash_table_size(added) > 0 && !store->write(store->context, added, &attempt->error))
        return;
    FOR_EACH_PAIR (name, position, added)
        position_table_set(stored, name, *(struct log_position *)position);
    attempt->places = g_steal_pointer(&stored);
}

static void clear_attempt(struct start_attempt *attempt)
{
    g_strfreev(attempt->entries);
    arena_free(&attempt->arena);
    arena_free(&attempt->scratch);
    g_clear_pointer(&attempt->places, g_hash_table_unref);
    *attempt = (struct start_attempt){0};
}

static void on_settled(void *context)
{
    struct first_start *first = context;
    first->job = NULL;
    if (!first->attempt.places && !first->has_warned)
        log_warning("%s: new partitions wait until start_from can be applied: %s", first->options.part,
                    first->attempt.error.message);
    first->has_warned = !first->attempt.places;
    if (!first_start_is_settled(first))
        timer_fire_within(first->retry, backoff_next_ms(&first->backoff));
}

static void start_job(void *context)
{
    struct first_start *first = context;
    if (first->job)
        return;
    if (first->next_entries) {
        clear_attempt(&first->attempt);
        first->attempt.entries = g_steal_pointer(&first->next_entries);
    }
    first->job = background_start(first->base, settle, on_settled, first);
}

struct first_start *first_start_new(const struct first_start_options *options, struct event_base *base,
                                    struct string_list topics)
{
    struct first_start *first = g_new(struct first_start, 1);
    *first =
        (struct first_start){.options = *options, .base = base, .retry = timer_new(base, start_job, first)};
    first_start_set_topics(first, topics);
    return first;
}

void first_start_free(struct first_start *first)
{
    if (!first)
        return;
    first->is_cancelled = true;
    background_join(first->job);
    timer_free(first->retry);
    clear_attempt(&first->attempt);
    g_strfreev(first->next_entries);
    g_free(first);
}

void first_start_set_topics(struct first_start *first, struct string_list topics)
{
    if (first->options.start == KAFKA_START_EARLIEST)
        return;
    g_strfreev(first->next_entries);
    first->next_entries = g_new0(char *, topics.count + 1);
    for (size_t i = 0; i < topics.count; i++)
        first->next_entries[i] = g_strdup(topics.items[i]);
    timer_fire_within(first->retry, 0);
}

bool first_start_is_settled(const struct first_start *first)
{
    return first->options.start == KAFKA_START_EARLIEST ||
           (!first->job && !first->next_entries && first->attempt.places);
}

const struct log_position *first_start_find(const struct first_start *first, const char *topic,
                                            int32_t partition)
{
    char name[PARTITION_NAME_SIZE];
    return first->attempt.places
               ? g_hash_table_lookup(first->attempt.places, partition_name_format(name, topic, partition))
               : NULL;
}
