#include "worker/diagnosis/server_status.h"

#include <sys/stat.h>

#include "common/kafka/offsets.h"
#include "common/kafka/query.h"
#include "common/redis/client.h"
#include "worker/diagnosis/reach.h"
#include "worker/invalidate/settings.h"
#include "worker/write_behind/checkpoints.h"
#include "worker/write_behind/settings.h"
#include "worker/write_behind/wal/directory.h"

struct inquiry {
    const struct configuration *configuration;
    struct reach servers[REACH_KINDS];
    struct arena arena;
    struct error error;
};

/* The messages that Kafka still has from `offset` on. */
static double count_from(const struct kafka_offsets *offsets, int64_t offset)
{
    return (double)MAX(offsets->end - MAX(offset, offsets->oldest), 0);
}

static bool add_lag(struct inquiry *inquiry, rd_kafka_t *client, struct string_list topics, cJSON *part)
{
    size_t count;
    const struct kafka_offsets model = {.questions = KAFKA_ASK_COMMIT | KAFKA_ASK_OLDEST | KAFKA_ASK_END};
    const struct kafka_offsets *all =
        kafka_offsets_of_topics(client, topics, model, &count, &inquiry->arena, &inquiry->error);
    if (!all)
        return false;
    cJSON *total = cJSON_AddNumberToObject(part, "lag", 0);
    cJSON *partitions = cJSON_AddArrayToObject(part, "partitions");
    for (const struct kafka_offsets *offsets = all; offsets < all + count; offsets++) {
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddItemToArray(partitions, entry);
        cJSON_AddStringToObject(entry, "topic", offsets->topic);
        cJSON_AddNumberToObject(entry, "partition", offsets->partition);
        if (!offsets->is_answered) {
            cJSON_AddStringToObject(entry, "error", inquiry->error.message);
            continue;
        }
        double lag = count_from(offsets, offsets->committed);
        cJSON_AddNumberToObject(entry, "lag", lag);
        cJSON_SetNumberHelper(total, total->valuedouble + lag);
    }
    return true;
}

static bool add_dead_letter_topic(struct inquiry *inquiry, rd_kafka_t *client, const char *topic, cJSON *part)
{
    size_t count;
    const struct kafka_offsets model = {.questions = KAFKA_ASK_OLDEST | KAFKA_ASK_END};
    const struct kafka_offsets *all = kafka_offsets_of_topics(client, (struct string_list){&topic, 1}, model,
                                                              &count, &inquiry->arena, &inquiry->error);
    if (!all)
        return false;
    double letters = 0;
    for (size_t i = 0; i < count; i++) {
        if (!all[i].is_answered)
            return false;
        letters += count_from(&all[i], 0);
    }
    cJSON_AddNumberToObject(part, "dead_letters", letters);
    return true;
}

static void note_failure(const struct inquiry *inquiry, cJSON *part)
{
    if (!cJSON_HasObjectItem(part, "error"))
        cJSON_AddStringToObject(part, "error", inquiry->error.message);
}

/* `dead_letter_topic` may be NULL. */
static void ask_kafka(struct inquiry *inquiry, const char *group, struct string_list topics,
                      const char *dead_letter_topic, cJSON *part)
{
    if (!inquiry->servers[REACH_KAFKA].is_up || topics.count == 0)
        return;
    rd_kafka_t *client = kafka_query_open(inquiry->configuration->kafka, group, &inquiry->error);
    if (!client || !add_lag(inquiry, client, topics, part) ||
        (dead_letter_topic && !add_dead_letter_topic(inquiry, client, dead_letter_topic, part)))
        note_failure(inquiry, part);
    g_clear_pointer(&client, rd_kafka_destroy);
}

static bool add_worker_tables(struct inquiry *inquiry, struct mysql_connection *connection, cJSON *part)
{
    struct mysql_result letters;
    struct checkpoint_row *rows;
    size_t count;
    if (!mysql_connection_query(connection, &letters, &inquiry->arena, &inquiry->error,
                                "SELECT COUNT(*) FROM cachewarden_dead_letters") ||
        !checkpoints_list(connection, &rows, &count, &inquiry->arena, &inquiry->error))
        return mysql_connection_failure(connection) == MYSQL_FAILURE_MISSING; /* it has never run */
    cJSON_AddNumberToObject(part, "dead_letters", (double)mysql_result_integer(&letters, 0, 0));
    cJSON *checkpoints = cJSON_AddArrayToObject(part, "checkpoints");
    for (size_t i = 0; i < count; i++) {
        const struct checkpoint *checkpoint = &rows[i].checkpoint;
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddItemToArray(checkpoints, entry);
        cJSON_AddStringToObject(entry, "source", checkpoint->source);
        cJSON_AddStringToObject(
            entry, "checkpoint",
            position_format(source_name_kind(checkpoint->source), &checkpoint->position).text);
        cJSON_AddStringToObject(entry, "updated_utc", rows[i].updated_at);
    }
    return true;
}

static void ask_mysql(struct inquiry *inquiry, cJSON *part)
{
    if (!inquiry->servers[REACH_MYSQL].is_up)
        return;
    struct mysql_connection *connection =
        mysql_connection_start(inquiry->configuration->mysql, &inquiry->arena, &inquiry->error);
    if (!connection || !add_worker_tables(inquiry, connection, part))
        note_failure(inquiry, part);
}

static void ask_redis(struct inquiry *inquiry, struct string_list keys, cJSON *part)
{
    if (!inquiry->servers[REACH_REDIS].is_up || keys.count == 0)
        return;
    struct redis_client *client = redis_client_new(inquiry->configuration->redis);
    cJSON *streams = cJSON_AddArrayToObject(part, "streams");
    for (size_t i = 0; i < keys.count; i++) {
        struct text key = text_from(keys.items[i]);
        redisReply *length =
            redis_client_call(client, key, REDIS_COMMAND(TEXT("XLEN"), key), &inquiry->error);
        if (!length) {
            note_failure(inquiry, part);
            break;
        }
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddItemToArray(streams, entry);
        cJSON_AddStringToObject(entry, "stream", keys.items[i]);
        cJSON_AddNumberToObject(entry, "length", (double)length->integer);
        freeReplyObject(length);
    }
    redis_client_free(client);
}

static void measure_wal(const struct write_behind_settings *settings, cJSON *wal)
{
    struct error error;
    cJSON_AddStringToObject(wal, "directory", settings->wal_dir);
    GArray *segments = wal_directory_list(settings->wal_dir, &error);
    if (!segments) {
        cJSON_AddStringToObject(wal, "error", error.message);
        return;
    }
    double size = 0;
    for (unsigned i = 0; i < segments->len; i++) {
        g_autofree char *path =
            wal_directory_segment_path(settings->wal_dir, g_array_index(segments, uint64_t, i));
        struct stat file;
        size += stat(path, &file) == 0 ? (double)file.st_size : 0;
    }
    cJSON_AddNumberToObject(wal, "size_bytes", size);
    cJSON_AddNumberToObject(wal, "max_size_bytes", (double)settings->wal_max_size);
    cJSON_AddNumberToObject(wal, "segments", segments->len);
    g_array_unref(segments);
}

static void describe_servers(const struct inquiry *inquiry, cJSON *list)
{
    for (const struct reach *server = inquiry->servers; server < inquiry->servers + REACH_KINDS; server++) {
        if (!server->kind)
            continue;
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddItemToArray(list, entry);
        cJSON_AddStringToObject(entry, "kind", server->kind);
        cJSON_AddStringToObject(entry, "address", server->address);
        cJSON_AddStringToObject(entry, "state", server->is_up ? "up" : "down");
        if (!server->is_up)
            cJSON_AddStringToObject(entry, "last_error", server->detail);
    }
}

void server_status_describe(const struct configuration *configuration, cJSON *status)
{
    struct inquiry inquiry = {.configuration = configuration};
    reach_servers(configuration, inquiry.servers);
    describe_servers(&inquiry, cJSON_AddArrayToObject(status, "servers"));
    const struct invalidate_settings *invalidate = invalidate_settings_of(configuration);
    if (invalidate && configuration->kafka)
        ask_kafka(&inquiry, invalidate_group_id(configuration, &inquiry.arena), invalidate->topics,
                  invalidate_dead_letter_topic(configuration, &inquiry.arena),
                  cJSON_AddObjectToObject(status, "invalidate"));
    const struct write_behind_settings *write_behind = write_behind_settings_of(configuration);
    if (write_behind) {
        cJSON *part = cJSON_AddObjectToObject(status, WRITE_BEHIND_PART);
        if (configuration->kafka)
            ask_kafka(
                &inquiry,
                arena_format(&inquiry.arena, "%s" WRITE_BEHIND_GROUP_SUFFIX, configuration->kafka->group),
                write_behind->topics, NULL, part);
        ask_mysql(&inquiry, part);
        ask_redis(&inquiry, write_behind->streams, part);
        measure_wal(write_behind, cJSON_AddObjectToObject(part, "wal"));
    }
    arena_free(&inquiry.arena);
    reach_clear(inquiry.servers);
}
