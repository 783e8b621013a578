#include "worker/write_behind/service/backlog.h"

#include "common/clock.h"
#include "common/hash_table.h"
#include "common/kafka/offsets.h"
#include "common/kafka/scan.h"
#include "worker/config/write_behind_settings.h"
#include "worker/write_behind/checkpoints.h"
#include "worker/write_behind/kafka/fork.h"
#include "worker/write_behind/wal/source_name.h"

enum { POLL_MS = 100, SPARE_MS = 5000 };

struct source_end {
    const char *source;
    struct position end;
    const struct kafka_offsets *offsets; /* NULL for a stream */
};

struct waiter {
    struct session *session;
    struct arena arena;
    GArray *ends; /* of the sources that hold writes */
    struct kafka_scan *scan;
};

/* Leaves `last` unknown if the stream is empty. */
static bool read_last_id(struct session *session, const char *stream, struct position *last,
                         struct error *error)
{
    struct text key = text_from(stream);
    g_autoptr(redisReply) reply = redis_client_call(
        session->redis, key,
        REDIS_COMMAND(TEXT("XREVRANGE"), key, TEXT("+"), TEXT("-"), TEXT("COUNT"), TEXT("1")), error);
    if (!reply)
        return false;
    return !redis_reply_is_array(reply, 1) ||
           (redis_reply_is_array(reply->element[0], 1) &&
            position_parse(SOURCE_STREAM, redis_reply_text(reply->element[0]->element[0]).data, last)) ||
           error_set(error, "Redis gave a malformed reply to XREVRANGE");
}

static void add_end(struct waiter *waiter, const char *source, struct position end,
                    const struct kafka_offsets *offsets)
{
    const struct source_end added = {arena_copy(&waiter->arena, text_from(source)).data, end, offsets};
    g_array_append_val(waiter->ends, added);
}

static bool find_stream_ends(struct waiter *waiter, struct string_list streams, struct error *error)
{
    for (size_t i = 0; i < streams.count; i++) {
        g_autofree char *source = source_name_of_stream(streams.items[i]);
        struct position last = {0};
        if (!read_last_id(waiter->session, streams.items[i], &last, error))
            return false;
        if (last.known)
            add_end(waiter, source, last, NULL);
    }
    return true;
}

/* These ends count the writes of open transactions, whose values Redis may already have. */
static bool find_partition_ends(struct waiter *waiter, struct string_list topics, struct error *error)
{
    static const atomic_bool never_cancelled;
    if (topics.count == 0)
        return true;
    const struct configuration *configuration = waiter->session->configuration;
    g_autofree char *group_id = g_strconcat(configuration->kafka->group, WRITE_BEHIND_GROUP_SUFFIX, NULL);
    waiter->scan =
        kafka_scan_new(configuration->kafka, group_id, KAFKA_SCAN_EVERYTHING, &never_cancelled, error);
    if (!waiter->scan)
        return false;
    size_t count = 0;
    const struct kafka_offsets model = {.questions = KAFKA_ASK_OLDEST | KAFKA_ASK_END};
    const struct kafka_offsets *all = kafka_offsets_of_topics(kafka_scan_fetcher(waiter->scan)->client,
                                                              topics, model, &count, &waiter->arena, error);
    /* Kafka leaves out a topic that the account may not see. */
    for (size_t i = 0; all && i < topics.count; i++) {
        bool is_listed = topics.items[i][0] == '^';
        for (size_t j = 0; !is_listed && j < count; j++)
            is_listed = strcmp(all[j].topic, topics.items[i]) == 0;
        if (!is_listed)
            return error_set(error, "topic %s doesn't exist, or the account may not see it", topics.items[i]);
    }
    for (size_t i = 0; all && i < count; i++) {
        g_autofree char *source = source_name_of_partition(all[i].topic, all[i].partition);
        if (!all[i].is_answered)
            return false;
        if (all[i].end > 0)
            add_end(waiter, source, (struct position){.known = true, .major = (uint64_t)all[i].end}, &all[i]);
    }
    return all;
}

static bool has_landed(struct waiter *waiter, const struct source_end *end, const struct position *applied,
                       bool *is_landed, struct error *error)
{
    const struct kafka_offsets *offsets = end->offsets;
    *is_landed = applied ? position_compare_numbers(applied, &end->end) >= 0
                         : offsets && offsets->oldest == offsets->end;
    if (!*is_landed || !applied || !offsets || applied->fingerprint <= FINGERPRINT_OF_REMOVED ||
        log_position_last_offset(log_position_of(applied)) < offsets->oldest)
        return true;
    /* The checkpoint may be of an earlier topic of that name. */
    return kafka_scan_find(waiter->scan, offsets->topic, offsets->partition, log_position_of(applied),
                           is_landed, error);
}

/* Drops sources whose writes have landed, up to the first that lacks some. */
static bool drop_landed(struct waiter *waiter, struct error *error)
{
    struct session *session = waiter->session;
    AUTO_ARENA(arena);
    struct checkpoint_row *rows = NULL;
    size_t count = 0;
    if (!session_open_mysql(session, error) ||
        (!checkpoints_list(session->mysql, &rows, &count, &arena, error) &&
         mysql_connection_failure(session->mysql) != MYSQL_FAILURE_MISSING))
        return false;
    g_autoptr(GHashTable) applied = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < count; i++)
        g_hash_table_insert(applied, (void *)rows[i].checkpoint.source, &rows[i].checkpoint.position);
    for (bool is_landed = true; is_landed && waiter->ends->len > 0;) {
        const struct source_end *end = &g_array_index(waiter->ends, struct source_end, 0);
        if (!has_landed(waiter, end, g_hash_table_lookup(applied, end->source), &is_landed, error))
            return false;
        if (is_landed)
            g_array_remove_index_fast(waiter->ends, 0);
    }
    return true;
}

static bool await_ends(struct waiter *waiter, int64_t deadline_ms, struct error *error)
{
    while (waiter->ends->len > 0) {
        if (!drop_landed(waiter, error))
            return false;
        if (waiter->ends->len == 0)
            break;
        if (clock_monotonic_ms() >= deadline_ms)
            return error_set(error, "MySQL lacks writes of %s, so a key that differs may be the newer",
                             g_array_index(waiter->ends, struct source_end, 0).source);
        if (!session_sleep(waiter->session, POLL_MS))
            return error_set(error, "interrupted");
    }
    return true;
}

bool write_backlog_await(struct session *session, struct error *error)
{
    const struct write_behind_settings *settings = write_behind_settings_of(session->configuration);
    if (!settings)
        return true;
    g_autoptr(GArray) ends = g_array_new(false, false, sizeof(struct source_end));
    struct waiter waiter = {.session = session, .ends = ends};
    bool is_landed =
        find_stream_ends(&waiter, settings->streams, error) &&
        find_partition_ends(&waiter, settings->topics, error) &&
        await_ends(&waiter, clock_monotonic_ms() + 2 * settings->flush_interval_ms + SPARE_MS, error);
    kafka_scan_free(waiter.scan);
    arena_free(&waiter.arena);
    return is_landed || error_prefix(error, "nothing was repaired");
}
