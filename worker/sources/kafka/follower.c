#include "worker/sources/kafka/kafka_source.h"

#include "common/clock.h"
#include "common/hash_table.h"
#include "common/kafka/hole_watch.h"
#include "common/kafka/offsets.h"
#include "common/kafka/query.h"
#include "common/kafka/reader.h"
#include "worker/config/invalidate_settings.h"

struct cursor {
    char *topic;
    int32_t partition;
    struct log_position position, witness;
    struct watched_partition watched;
    struct log_position before_doubt; /* what is saved while it has holes in doubt */
    int64_t end;
    bool is_listed;
    bool is_checked; /* the reader has found its starting position in the log */
};

struct kafka_follower {
    struct source_follower interface; /* first, so that it stands for the follower */
    struct string_list topics;
    rd_kafka_t *queries;
    struct kafka_reader *reader;
    struct hole_watch *hole_watch;
    struct follower_events events;
    GHashTable *cursors; /* by "topic:partition" */
};

static void note_gap(struct kafka_follower *follower, const struct cursor *cursor, const char *reason)
{
    if (!follower->interface.has_gap)
        error_write(&follower->interface.gap, "%s partition %d, offset %" G_GINT64_FORMAT ": %s",
                    cursor->topic, cursor->partition, cursor->position.offset, reason);
    follower->interface.has_gap = true;
}

static void note_holes(struct kafka_follower *follower, struct cursor *cursor,
                       const struct log_record *records, size_t count, int64_t next_offset)
{
    if (!follower->interface.has_gap && hole_watch_note(follower->hole_watch, &cursor->watched,
                                                        cursor->position.offset, records, count, next_offset))
        cursor->before_doubt = cursor->position;
}

static void on_holes_settled(void *context, void *place, const struct holes *removed)
{
    struct cursor *cursor = place;
    if (!removed)
        return;
    cursor->position = cursor->before_doubt;
    note_gap(context, cursor, "compaction has removed messages after it");
}

static size_t on_messages(void *context, void *place, const struct log_record *records, size_t count)
{
    struct kafka_follower *follower = context;
    struct cursor *cursor = place;
    struct error error;
    note_holes(follower, cursor, records, count, records[count - 1].offset + 1);
    for (size_t i = 0; i < count && !follower->interface.has_gap; i++) {
        if (!follower->events.record(follower->events.context, cursor->topic, &records[i], &error)) {
            log_position_pass(&cursor->position, records[i].offset);
            note_gap(follower, cursor, error.message);
        }
    }
    cursor->is_checked = true;
    if (!follower->interface.has_gap)
        cursor->position = log_position_after(&records[count - 1]);
    return count;
}

static void on_reached_end(void *context, void *place, int64_t next_offset)
{
    struct cursor *cursor = place;
    cursor->is_checked = true;
    note_holes(context, cursor, NULL, 0, next_offset);
    if (!((struct kafka_follower *)context)->interface.has_gap)
        log_position_pass(&cursor->position, next_offset);
}

static void on_checked(void *context, void *place, struct log_position position)
{
    (void)context;
    struct cursor *cursor = place;
    holes_forget_ends(&cursor->watched.holes);
    cursor->position = position;
    cursor->is_checked = true;
}

static void on_witnessed(void *context, void *cursor, struct log_position witness)
{
    (void)context;
    ((struct cursor *)cursor)->witness = witness;
}

static void on_stopped(void *context, void *cursor, const struct log_stop *stop)
{
    note_gap(context, cursor,
             stop->cause == LOG_STOP_REMOVED     ? "Kafka no longer has it"
             : stop->cause == LOG_STOP_REWRITTEN ? "the topic was truncated or re-created"
                                                 : stop->reason);
}

static void on_round_done(void *context)
{
    struct kafka_follower *follower = context;
    follower->events.round_done(follower->events.context);
}

static void free_cursor(void *cursor)
{
    g_free(((struct cursor *)cursor)->topic);
    g_free(cursor);
}

/* Returns the partition's cursor, first starting one at `position` if it has none. */
static struct cursor *follow(struct kafka_follower *follower, const char *topic, int32_t partition,
                             struct log_position position)
{
    char name[PARTITION_NAME_SIZE];
    struct cursor *cursor =
        g_hash_table_lookup(follower->cursors, partition_name_format(name, topic, partition));
    if (cursor)
        return cursor;
    cursor = g_new(struct cursor, 1);
    *cursor = (struct cursor){.topic = g_strdup(topic),
                              .partition = partition,
                              .position = position,
                              .is_checked = position.offset == 0};
    cursor->watched =
        (struct watched_partition){.subject = cursor, .topic = cursor->topic, .number = partition};
    g_hash_table_insert(follower->cursors, g_strdup(name), cursor);
    kafka_reader_start(follower->reader, topic, partition, position, cursor);
    return cursor;
}

/* Takes on the partitions that it doesn't follow yet, from their ends or from their beginnings. */
static bool look_up_ends(struct kafka_follower *follower, bool starts_at_ends, struct error *error)
{
    AUTO_ARENA(arena);
    size_t count = 0;
    int64_t asked_ms = clock_monotonic_ms();
    const struct kafka_offsets *all =
        kafka_offsets_of_topics(follower->queries, follower->topics,
                                (struct kafka_offsets){.questions = KAFKA_ASK_END}, &count, &arena, error);
    /* With a misspelt topic, the filter would seem current for ever. */
    bool is_known = all && (count > 0 || error_set(error, "none of its topics exists"));
    for (size_t i = 0; is_known && i < count; i++)
        is_known = all[i].is_answered;
    for (size_t i = 0; is_known && i < count; i++) {
        struct cursor *cursor = follow(follower, all[i].topic, all[i].partition,
                                       (struct log_position){.offset = starts_at_ends ? all[i].end : 0});
        cursor->end = all[i].end;
        holes_note_end(&cursor->watched.holes, all[i].end, asked_ms);
        cursor->is_listed = !starts_at_ends;
    }
    return is_known;
}

static bool start(struct source_follower *interface, const char *tokens, struct error *error)
{
    struct kafka_follower *follower = (struct kafka_follower *)interface;
    if (!tokens)
        return look_up_ends(follower, true, error);
    g_auto(GStrv) words = g_strsplit(tokens, " ", -1);
    struct log_position position;
    for (char **word = words; word[0] && word[1] && word[2]; word += 3) {
        int32_t partition = (int32_t)g_ascii_strtoll(word[1], NULL, 10);
        const char *witness = strchr(word[2], '/');
        if (log_position_parse(word[2], &position))
            follow(follower, word[0], partition, position);
        if (witness && log_position_parse(witness + 1, &position))
            kafka_reader_set_witness(follower->reader, word[0], partition, position);
    }
    return true;
}

static void stop(struct source_follower *interface)
{
    struct kafka_follower *follower = (struct kafka_follower *)interface;
    FOR_EACH_VALUE (struct cursor, cursor, follower->cursors) {
        kafka_reader_stop(follower->reader, cursor->topic, cursor->partition);
        hole_watch_forget(follower->hole_watch, &cursor->watched);
    }
    g_hash_table_remove_all(follower->cursors);
    interface->has_gap = false;
}

static struct log_position settled_position(const struct cursor *cursor)
{
    return holes_are_in_doubt(&cursor->watched.holes) ? cursor->before_doubt : cursor->position;
}

static void save(const struct source_follower *follower, GString *tokens)
{
    FOR_EACH_VALUE (struct cursor, cursor, ((const struct kafka_follower *)follower)->cursors)
        g_string_append_printf(tokens, "%s %d %s/%s ", cursor->topic, cursor->partition,
                               log_position_format(settled_position(cursor)).text,
                               log_position_format(cursor->witness).text);
}

static bool find_ends(struct source_follower *interface, struct error *error)
{
    struct kafka_follower *follower = (struct kafka_follower *)interface;
    if (!look_up_ends(follower, false, error))
        return false;
    FOR_EACH_VALUE (struct cursor, cursor, follower->cursors) {
        if (!cursor->is_listed || cursor->end < cursor->position.offset)
            note_gap(follower, cursor, "the topic was deleted, truncated or re-created");
        cursor->is_listed = false;
    }
    return true;
}

static bool has_reached_ends(const struct source_follower *follower)
{
    FOR_EACH_VALUE (struct cursor, cursor, ((const struct kafka_follower *)follower)->cursors) {
        if (!cursor->is_checked || settled_position(cursor).offset < cursor->end)
            return false;
    }
    return !follower->has_gap;
}

static void free_follower(struct source_follower *interface)
{
    struct kafka_follower *follower = (struct kafka_follower *)interface;
    hole_watch_free(follower->hole_watch);
    kafka_reader_free(follower->reader);
    g_clear_pointer(&follower->queries, rd_kafka_destroy);
    g_hash_table_destroy(follower->cursors);
    g_free(follower);
}

struct source_follower *kafka_follower_new(const struct configuration *configuration,
                                           struct string_list topics, struct event_base *base,
                                           const struct follower_events *events, struct error *error)
{
    static const struct kafka_reader_events reader_events = {on_messages,   on_reached_end, on_stopped,
                                                             on_round_done, on_checked,     on_witnessed};
    struct kafka_follower *follower = g_new(struct kafka_follower, 1);
    *follower = (struct kafka_follower){
        .interface = {start, stop, save, find_ends, has_reached_ends, free_follower, .has_gap = false},
        .topics = topics,
        .events = *events,
        .cursors = string_table_new(free_cursor),
    };
    AUTO_ARENA(arena);
    const char *group = invalidate_group_id(configuration, &arena);
    follower->hole_watch = hole_watch_new(configuration->kafka, group, base, on_holes_settled, follower);
    follower->queries = kafka_query_open(configuration->kafka, group, error);
    if (follower->queries)
        follower->reader =
            kafka_reader_new(configuration->kafka, group, base, &reader_events, follower, error);
    if (follower->reader)
        return &follower->interface;
    free_follower(&follower->interface);
    return NULL;
}
