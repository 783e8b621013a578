#include "worker/bloom/follower.h"

#include "common/kafka/fetcher.h"
#include "common/kafka/offsets.h"
#include "common/kafka/query.h"
#include "common/kafka/reader.h"

struct cursor {
    char *topic;
    int32_t partition;
    struct log_position position;
    int64_t aim;
    bool is_listed;
    bool is_checked; /* the reader has found its starting position in the log */
};

struct follower {
    struct string_list topics;
    char *group;
    rd_kafka_t *queries;
    struct kafka_reader *reader;
    struct bloom_events *events;
    void (*round_done)(void *context);
    void *context;

    const struct bloom_column *column;
    GHashTable *cursors; /* by "topic:partition" */
    struct follower_news news;
};

#define FOR_EACH_CURSOR(variable, follower) \
    GHashTableIter variable##_iterator; \
    g_hash_table_iter_init(&variable##_iterator, (follower)->cursors); \
    for (struct cursor * (variable); \
         g_hash_table_iter_next(&variable##_iterator, NULL, (void **)&(variable));)

static void doubt(struct follower *follower, const struct cursor *cursor, const char *reason)
{
    if (!follower->news.has_doubt)
        error_write(&follower->news.doubt, "%s partition %d, offset %" G_GINT64_FORMAT ": %s", cursor->topic,
                    cursor->partition, cursor->position.offset, reason);
    follower->news.has_doubt = true;
}

static size_t on_messages(void *context, void *place, rd_kafka_message_t **messages, size_t count)
{
    struct follower *follower = context;
    struct follower_news *news = &follower->news;
    struct cursor *cursor = place;
    struct change_message message = {.topic = text_from(cursor->topic)};
    struct error error;
    for (size_t i = 0; i < count && !news->has_doubt; i++) {
        message.key = (struct text){messages[i]->key, messages[i]->key_len};
        message.value = (struct text){messages[i]->payload, messages[i]->len};
        if (!bloom_events_read(follower->events, follower->column, message,
                               rd_kafka_message_timestamp(messages[i], NULL), &news->harvest, &error)) {
            log_position_pass(&cursor->position, messages[i]->offset);
            doubt(follower, cursor, error.message);
        }
        /* A connector that is catching up sends old changes in new messages. */
        int64_t time_ms = news->harvest.commit_time_ms ? news->harvest.commit_time_ms
                                                       : rd_kafka_message_timestamp(messages[i], NULL);
        news->newest_message_ms = MAX(news->newest_message_ms, time_ms);
    }
    cursor->is_checked = true;
    if (!news->has_doubt)
        cursor->position = kafka_message_position(messages[count - 1]);
    return count;
}

static void on_reached_end(void *context, void *place, int64_t next_offset)
{
    struct cursor *cursor = place;
    cursor->is_checked = true;
    if (!((struct follower *)context)->news.has_doubt)
        log_position_pass(&cursor->position, next_offset);
}

static void on_checked(void *context, void *place, struct log_position position)
{
    (void)context;
    struct cursor *cursor = place;
    cursor->position = position;
    cursor->is_checked = true;
}

static void on_stopped(void *context, void *cursor, const struct kafka_stop *stop)
{
    doubt(context, cursor,
          stop->cause == KAFKA_STOP_REMOVED     ? "Kafka no longer has it"
          : stop->cause == KAFKA_STOP_REWRITTEN ? "the topic was truncated or re-created"
                                                : stop->reason);
}

static void on_round_done(void *context)
{
    struct follower *follower = context;
    follower->round_done(follower->context);
}

static void free_cursor(void *cursor)
{
    g_free(((struct cursor *)cursor)->topic);
    g_free(cursor);
}

struct follower *follower_new(const struct bloom_filter *filter, const struct configuration *configuration,
                              struct event_base *base, void (*round_done)(void *context), void *context,
                              struct error *error)
{
    static const struct kafka_reader_events reader_events = {on_messages, on_reached_end, on_stopped,
                                                             on_round_done, on_checked};
    struct follower *follower = g_new(struct follower, 1);
    *follower = (struct follower){
        .topics = bloom_filter_topics(filter, configuration),
        .group = g_strconcat(configuration->kafka->group, ".invalidate", NULL),
        .events = bloom_events_new(filter, configuration),
        .round_done = round_done,
        .context = context,
        .cursors = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_cursor),
        .news.harvest.values = g_array_new(false, false, sizeof(struct text)),
        .news.harvest.arrivals = arrivals_new(),
    };
    follower->queries = kafka_query_open(configuration->kafka, follower->group, error);
    if (follower->queries)
        follower->reader =
            kafka_reader_new(configuration->kafka, follower->group, base, &reader_events, follower, error);
    if (!follower->reader)
        g_clear_pointer(&follower, follower_free);
    return follower;
}

void follower_free(struct follower *follower)
{
    kafka_reader_free(follower->reader);
    g_clear_pointer(&follower->queries, rd_kafka_destroy);
    bloom_events_free(follower->events);
    g_hash_table_destroy(follower->cursors);
    g_array_unref(follower->news.harvest.values);
    arrivals_free(follower->news.harvest.arrivals);
    arena_free(&follower->news.harvest.arena);
    g_free(follower->group);
    g_free(follower);
}

/* Returns the partition's cursor, first starting one at `position` if it has none. */
static struct cursor *follow(struct follower *follower, const char *topic, int32_t partition,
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
    g_hash_table_insert(follower->cursors, g_strdup(name), cursor);
    kafka_reader_start(follower->reader, topic, partition, position, cursor);
    return cursor;
}

/* Takes on the partitions that it doesn't follow yet, from their ends or from their beginnings. */
static bool aim(struct follower *follower, bool starts_at_ends, struct error *error)
{
    struct arena arena = {0};
    size_t count = 0;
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
        cursor->aim = all[i].end;
        cursor->is_listed = !starts_at_ends;
    }
    arena_free(&arena);
    return is_known;
}

bool follower_start(struct follower *follower, const struct bloom_column *column, const char *positions,
                    struct error *error)
{
    follower->column = column;
    if (!positions)
        return aim(follower, true, error);
    g_auto(GStrv) words = g_strsplit(positions, " ", -1);
    struct log_position position;
    for (char **word = words; word[0] && word[1] && word[2]; word += 3) {
        if (log_position_parse(word[2], &position))
            follow(follower, word[0], (int32_t)g_ascii_strtoll(word[1], NULL, 10), position);
    }
    return true;
}

void follower_stop(struct follower *follower)
{
    FOR_EACH_CURSOR (cursor, follower) {
        kafka_reader_stop(follower->reader, cursor->topic, cursor->partition);
    }
    g_hash_table_remove_all(follower->cursors);
    g_array_set_size(follower->news.harvest.values, 0);
    follower->news.has_doubt = false;
}

struct follower_news *follower_news(struct follower *follower)
{
    return &follower->news;
}

void follower_save(const struct follower *follower, GString *positions)
{
    FOR_EACH_CURSOR (cursor, follower) {
        g_string_append_printf(positions, "%s %d %s ", cursor->topic, cursor->partition,
                               log_position_format(cursor->position).text);
    }
}

bool follower_fetch_end_offsets(struct follower *follower, struct error *error)
{
    if (!aim(follower, false, error))
        return false;
    FOR_EACH_CURSOR (cursor, follower) {
        if (!cursor->is_listed || cursor->aim < cursor->position.offset)
            doubt(follower, cursor, "the topic was deleted, truncated or re-created");
        cursor->is_listed = false;
    }
    return true;
}

bool follower_has_arrived(const struct follower *follower)
{
    FOR_EACH_CURSOR (cursor, follower) {
        if (!cursor->is_checked || cursor->position.offset < cursor->aim)
            return false;
    }
    return !follower->news.has_doubt;
}
