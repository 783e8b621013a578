#include "worker/cli/diagnosis/status.h"

#include <math.h>
#include <sys/stat.h>

#include "common/json/output.h"
#include "common/kafka/offsets.h"
#include "common/kafka/topic_pattern.h"
#include "common/redis/client.h"
#include "worker/cli/commands/dead_letters/letter.h"
#include "worker/cli/commands/dead_letters/settled.h"
#include "worker/cli/diagnosis/connectivity.h"
#include "worker/config/invalidate_settings.h"
#include "worker/config/write_behind_settings.h"
#include "worker/write_behind/checkpoints.h"
#include "worker/write_behind/wal/directory.h"

struct status_query {
    const struct configuration *configuration;
    const struct connectivity *servers;
    struct arena arena;
    struct error error;
};

static void note_failure(const struct status_query *inquiry, cJSON *part)
{
    if (!cJSON_HasObjectItem(part, "error"))
        cJSON_AddStringToObject(part, "error", inquiry->error.message);
}

/* The partitions with the group's commits, or NULL. Their ends count the messages of open transactions. */
static const struct kafka_offsets *ask_kafka(struct status_query *inquiry, const char *group,
                                             struct string_list topics, size_t *count, cJSON *part)
{
    if (!inquiry->servers[CONNECTIVITY_KAFKA].is_up)
        return NULL;
    const char *const properties[] = {"group.id", group, "isolation.level", "read_uncommitted", NULL};
    g_autoptr(rd_kafka_t) client = kafka_open(
        RD_KAFKA_CONSUMER, kafka_configure(inquiry->configuration->kafka, RD_KAFKA_CONSUMER, properties),
        &inquiry->error);
    const struct kafka_offsets model = {.questions = KAFKA_ASK_COMMIT | KAFKA_ASK_OLDEST | KAFKA_ASK_END};
    const struct kafka_offsets *all =
        client ? kafka_offsets_of_topics(client, topics, model, count, &inquiry->arena, &inquiry->error)
               : NULL;
    if (!all)
        note_failure(inquiry, part);
    return all;
}

/* Kafka leaves out a topic that the account may not see. */
static bool covers_named_topics(struct status_query *inquiry, struct string_list topics,
                                const struct kafka_offsets *all, size_t count)
{
    for (const char **topic = topics.items; topic < topics.items + topics.count; topic++) {
        bool is_found = kafka_is_pattern(*topic);
        for (size_t i = 0; i < count && !is_found; i++)
            is_found = strcmp(all[i].topic, *topic) == 0;
        if (!is_found)
            return error_set(&inquiry->error, "topic %s does not exist, or the account may not describe it",
                             *topic);
    }
    return true;
}

static void add_lag(struct status_query *inquiry, const char *group, struct string_list topics, cJSON *part)
{
    size_t count = 0;
    const struct kafka_offsets *all = ask_kafka(inquiry, group, topics, &count, part);
    bool is_complete = all && covers_named_topics(inquiry, topics, all, count);
    if (all && !is_complete)
        note_failure(inquiry, part);
    double total = is_complete ? 0 : NAN;
    cJSON *partitions = cJSON_CreateArray();
    for (size_t i = 0; all && i < count; i++) {
        double lag =
            all[i].is_answered ? (double)MAX(all[i].end - MAX(all[i].committed, all[i].oldest), 0) : NAN;
        total += lag;
        cJSON *entry = json_append_object(partitions);
        cJSON_AddStringToObject(entry, "topic", all[i].topic);
        cJSON_AddNumberToObject(entry, "partition", all[i].partition);
        cJSON_AddNumberToObject(entry, "lag", lag);
        if (!all[i].is_answered)
            cJSON_AddStringToObject(entry, "error", all[i].failure);
    }
    cJSON_AddNumberToObject(part, "lag", total);
    cJSON_AddItemToObject(part, "partitions", partitions);
}

/* The group that notes which letters were retried or dropped has the topic's name. */
static void add_dead_letters(struct status_query *inquiry, const char *topic, cJSON *part)
{
    size_t count = 0;
    const struct kafka_offsets *all =
        ask_kafka(inquiry, topic, (struct string_list){&topic, 1}, &count, part);
    double letters = all ? 0 : NAN;
    for (size_t i = 0; all && i < count; i++) {
        g_autoptr(GArray) settled = settled_of_partition(all[i].committed, text_from(all[i].metadata),
                                                         (struct offset_range){all[i].oldest, all[i].end});
        letters += all[i].is_answered ? (double)settled_count_others(settled, all[i].end) : NAN;
        if (!all[i].is_answered)
            note_failure(inquiry, part);
    }
    cJSON_AddNumberToObject(part, "dead_letters", letters);
}

/* Adds its dead letters to those of Kafka. */
static void add_binlog(struct status_query *inquiry, cJSON *part)
{
    g_autoptr(redis_client_t) redis =
        inquiry->servers[CONNECTIVITY_REDIS].is_up ? redis_client_new(inquiry->configuration->redis) : NULL;
    cJSON *binlog = cJSON_AddObjectToObject(part, "binlog"),
          *letters = cJSON_GetObjectItem(part, "dead_letters");
    size_t count = 0;
    bool is_counted = redis && binlog_letters_count(redis, inquiry->configuration, &count, &inquiry->error);
    if (redis && !is_counted)
        note_failure(inquiry, part);
    letters = letters ? letters : cJSON_AddNumberToObject(part, "dead_letters", 0);
    letters->valuedouble += is_counted ? (double)count : NAN;
    cJSON_AddNullToObject(binlog, "lag_bytes");
    if (redis && inquiry->servers[CONNECTIVITY_MYSQL].is_up &&
        !binlog_status_describe(inquiry->configuration, redis, binlog, &inquiry->error))
        note_failure(inquiry, binlog);
}

static bool add_worker_tables(struct status_query *inquiry, struct mysql_connection *connection, cJSON *part)
{
    struct mysql_result letters;
    struct checkpoint_row *rows;
    size_t count;
    if (!mysql_connection_query(connection, &letters, &inquiry->arena, &inquiry->error,
                                "SELECT COUNT(*) FROM cachewarden_dead_letters") ||
        !checkpoints_list(connection, &rows, &count, &inquiry->arena, &inquiry->error))
        return mysql_connection_failure(connection) == MYSQL_FAILURE_MISSING; /* it has never run */
    cJSON_ReplaceItemInObject(part, "dead_letters",
                              cJSON_CreateNumber((double)mysql_result_integer(&letters, 0, 0)));
    cJSON *checkpoints = cJSON_AddArrayToObject(part, "checkpoints");
    for (size_t i = 0; i < count; i++) {
        const struct checkpoint *checkpoint = &rows[i].checkpoint;
        cJSON *entry = json_append_object(checkpoints);
        cJSON_AddStringToObject(entry, "source", checkpoint->source);
        cJSON_AddStringToObject(
            entry, "checkpoint",
            position_format(source_name_kind(checkpoint->source), &checkpoint->position).text);
        cJSON_AddStringToObject(entry, "updated_utc", rows[i].updated_at);
    }
    return true;
}

static void ask_mysql(struct status_query *inquiry, cJSON *part)
{
    cJSON_AddNullToObject(part, "dead_letters");
    if (!inquiry->servers[CONNECTIVITY_MYSQL].is_up)
        return;
    struct mysql_connection *connection =
        mysql_connection_start(inquiry->configuration->mysql, &inquiry->arena, &inquiry->error);
    if (!connection || !add_worker_tables(inquiry, connection, part))
        note_failure(inquiry, part);
}

static void ask_redis(struct status_query *inquiry, struct string_list keys, cJSON *part)
{
    if (keys.count == 0)
        return;
    bool may_ask = inquiry->servers[CONNECTIVITY_REDIS].is_up;
    g_autoptr(redis_client_t) client = redis_client_new(inquiry->configuration->redis);
    cJSON *streams = cJSON_AddArrayToObject(part, "streams");
    for (size_t i = 0; i < keys.count; i++) {
        struct text key = text_from(keys.items[i]);
        g_autoptr(redisReply) length =
            may_ask ? redis_client_call(client, key, REDIS_COMMAND(TEXT("XLEN"), key), &inquiry->error)
                    : NULL;
        if (may_ask && !length)
            note_failure(inquiry, part);
        may_ask = length;
        cJSON *entry = json_append_object(streams);
        cJSON_AddStringToObject(entry, "stream", keys.items[i]);
        cJSON_AddNumberToObject(entry, "length", length ? (double)length->integer : NAN);
    }
}

static void measure_wal(const struct write_behind_settings *settings, cJSON *wal)
{
    struct error error;
    cJSON_AddStringToObject(wal, "directory", settings->wal_dir);
    g_autoptr(GArray) segments = wal_directory_list(settings->wal_dir, &error);
    if (!segments) {
        cJSON_AddNullToObject(wal, "size_bytes");
        cJSON_AddStringToObject(wal, "error", error.message);
        return;
    }
    double size = 0;
    for (unsigned i = 0; i < segments->len; i++) {
        g_autofree char *path =
            wal_directory_segment_path(settings->wal_dir, g_array_index(segments, uint64_t, i));
        struct stat file;
        size += stat(path, &file) == 0 ? (double)file.st_size : NAN;
    }
    cJSON_AddNumberToObject(wal, "size_bytes", size);
    cJSON_AddNumberToObject(wal, "max_size_bytes", (double)settings->wal_max_size);
    cJSON_AddNumberToObject(wal, "segments", segments->len);
}

static void describe_servers(const struct status_query *inquiry, cJSON *list)
{
    for (const struct connectivity *server = inquiry->servers; server < inquiry->servers + CONNECTIVITY_KINDS;
         server++) {
        if (!server->kind)
            continue;
        cJSON *entry = json_append_object(list);
        cJSON_AddStringToObject(entry, "kind", server->kind);
        cJSON_AddStringToObject(entry, "address", server->address);
        cJSON_AddStringToObject(entry, "state", server->is_up ? "up" : "down");
        if (!server->is_up)
            cJSON_AddStringToObject(entry, "last_error", server->detail);
    }
}

void server_status_describe(const struct configuration *configuration, cJSON *status)
{
    struct status_query inquiry = {.configuration = configuration};
    inquiry.servers = connectivity_try_servers(configuration, &inquiry.arena);
    describe_servers(&inquiry, cJSON_AddArrayToObject(status, "servers"));
    const struct invalidate_settings *invalidate = invalidate_settings_of(configuration);
    if (invalidate && (configuration->kafka || invalidate->binlog)) {
        cJSON *part = cJSON_AddObjectToObject(status, "invalidate");
        if (configuration->kafka && invalidate_reads_kafka(configuration)) {
            add_lag(&inquiry, invalidate_group_id(configuration, &inquiry.arena), invalidate->topics, part);
            add_dead_letters(&inquiry, invalidate_dead_letter_topic(configuration, &inquiry.arena), part);
        }
        if (invalidate->binlog)
            add_binlog(&inquiry, part);
    }
    const struct write_behind_settings *write_behind = write_behind_settings_of(configuration);
    if (write_behind) {
        cJSON *part = cJSON_AddObjectToObject(status, WRITE_BEHIND_PART);
        if (configuration->kafka && write_behind->topics.count > 0)
            add_lag(&inquiry,
                    arena_format(&inquiry.arena, "%s" WRITE_BEHIND_GROUP_SUFFIX, configuration->kafka->group),
                    write_behind->topics, part);
        ask_mysql(&inquiry, part);
        ask_redis(&inquiry, write_behind->streams, part);
        measure_wal(write_behind, cJSON_AddObjectToObject(part, "wal"));
    }
    arena_free(&inquiry.arena);
}
