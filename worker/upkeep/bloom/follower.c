#include "worker/upkeep/bloom/follower.h"

#include "common/kafka/query.h"
#include "common/kafka/reader.h"

struct cursor {
    char *topic;
    int32_t partition;
    int64_t next, aim;
    bool is_listed;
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
                    cursor->partition, cursor->next, reason);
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
        cursor->next = messages[i]->offset;
        if (bloom_events_read(follower->events, follower->column, message, &news->harvest, &error))
            cursor->next++;
        else
            doubt(follower, cursor, error.message);
        /* A connector that is catching up sends old changes in new messages. */
        int64_t time_ms = news->harvest.commit_time_ms ? news->harvest.commit_time_ms
                                                       : rd_kafka_message_timestamp(messages[i], NULL);
        news->newest_message_ms = MAX(news->newest_message_ms, time_ms);
    }
    return count;
}

static void on_reached_end(void *context, void *place, int64_t next_offset)
{
    struct cursor *cursor = place;
    if (!((struct follower *)context)->news.has_doubt)
        cursor->next = MAX(cursor->next, next_offset);
}

static void on_out_of_range(void *context, void *cursor)
{
    doubt(context, cursor, "Kafka no longer has it");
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
    static const struct kafka_reader_events reader_events = {on_messages, on_reached_end, on_out_of_range,
                                                             on_round_done};
    struct follower *follower = g_new(struct follower, 1);
    *follower = (struct follower){
        .topics = bloom_filter_topics(filter, configuration),
        .group = g_strconcat(configuration->kafka->group, ".invalidate", NULL),
        .events = bloom_events_new(filter, configuration),
        .round_done = round_done,
        .context = context,
        .cursors = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_cursor),
        .news.harvest.values = g_array_new(false, false, sizeof(struct text)),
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
    arena_free(&follower->news.harvest.arena);
    g_free(follower->group);
    g_free(follower);
}

/* Returns the partition's cursor, first starting one at `offset` if it has none. */
static struct cursor *follow(struct follower *follower, const char *topic, int32_t partition, int64_t offset)
{
    char name[KAFKA_PARTITION_NAME_SIZE];
    struct cursor *cursor =
        g_hash_table_lookup(follower->cursors, kafka_name_partition(name, topic, partition));
    if (cursor)
        return cursor;
    cursor = g_new(struct cursor, 1);
    *cursor = (struct cursor){.topic = g_strdup(topic), .partition = partition, .next = offset};
    g_hash_table_insert(follower->cursors, g_strdup(name), cursor);
    kafka_reader_start(follower->reader, topic, partition, offset, cursor);
    return cursor;
}

static rd_kafka_topic_partition_list_t *query_ends(struct follower *follower, struct error *error)
{
    rd_kafka_topic_partition_list_t *ends =
        kafka_query_partitions(follower->queries, follower->topics, error);
    if (!ends)
        return NULL;
    for (int i = 0; i < ends->cnt; i++)
        ends->elems[i].offset = KAFKA_START_LATEST;
    /* With a misspelt topic, the filter would seem current for ever. */
    bool is_known = ends->cnt > 0 ? kafka_query_offsets(follower->queries, ends, error)
                                  : error_set(error, "none of its topics exists");
    for (int i = 0; is_known && i < ends->cnt; i++) {
        if (ends->elems[i].err || ends->elems[i].offset < 0)
            is_known = error_set(error, "cannot find the end of %s partition %d: %s", ends->elems[i].topic,
                                 ends->elems[i].partition, rd_kafka_err2str(ends->elems[i].err));
    }
    if (!is_known)
        g_clear_pointer(&ends, rd_kafka_topic_partition_list_destroy);
    return ends;
}

bool follower_start(struct follower *follower, const struct bloom_column *column, const char *positions,
                    struct error *error)
{
    follower->column = column;
    if (positions) {
        g_auto(GStrv) words = g_strsplit(positions, " ", -1);
        for (char **word = words; word[0] && word[1] && word[2]; word += 3)
            follow(follower, word[0], (int32_t)g_ascii_strtoll(word[1], NULL, 10),
                   g_ascii_strtoll(word[2], NULL, 10));
        return true;
    }
    rd_kafka_topic_partition_list_t *ends = query_ends(follower, error);
    if (!ends)
        return false;
    for (int i = 0; i < ends->cnt; i++)
        follow(follower, ends->elems[i].topic, ends->elems[i].partition, ends->elems[i].offset);
    rd_kafka_topic_partition_list_destroy(ends);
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
        g_string_append_printf(positions, "%s %d %" G_GINT64_FORMAT " ", cursor->topic, cursor->partition,
                               cursor->next);
    }
}

bool follower_aim(struct follower *follower, struct error *error)
{
    rd_kafka_topic_partition_list_t *ends = query_ends(follower, error);
    if (!ends)
        return false;
    for (int i = 0; i < ends->cnt; i++) {
        struct cursor *cursor = follow(follower, ends->elems[i].topic, ends->elems[i].partition, 0);
        cursor->aim = ends->elems[i].offset;
        cursor->is_listed = true;
    }
    rd_kafka_topic_partition_list_destroy(ends);
    FOR_EACH_CURSOR (cursor, follower) {
        if (!cursor->is_listed || cursor->aim < cursor->next)
            doubt(follower, cursor, "the topic was deleted, truncated or re-created");
        cursor->is_listed = false;
    }
    return true;
}

bool follower_has_arrived(const struct follower *follower)
{
    FOR_EACH_CURSOR (cursor, follower) {
        if (cursor->next < cursor->aim)
            return false;
    }
    return !follower->news.has_doubt;
}
