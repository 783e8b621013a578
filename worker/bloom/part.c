#include "common/kafka/check.h"
#include "worker/bloom/column.h"
#include "worker/bloom/keeper.h"
#include "worker/config/invalidate_settings.h"

static size_t count_filters(const struct configuration *configuration)
{
    return ((const struct bloom_settings *)configuration_part_settings(configuration, "bloom"))
        ->filters.count;
}

static const struct bloom_filter *filter_at(const struct configuration *configuration, size_t index)
{
    const struct bloom_settings *settings = configuration_part_settings(configuration, "bloom");
    return (const struct bloom_filter *)settings->filters.items + index;
}

static bool validate(const struct configuration *configuration, struct error *error)
{
    for (size_t i = 0; i < count_filters(configuration); i++) {
        bool has_topics = bloom_filter_topics(filter_at(configuration, i), configuration).count > 0;
        if (!has_topics && !invalidate_reads_binlog(configuration))
            return error_set(error,
                             "the Bloom filter %s needs change events: set its topics, invalidate.binlog or "
                             "invalidate.change_topics",
                             filter_at(configuration, i)->name);
        if (has_topics && !configuration_require(configuration->kafka, "kafka", "bloom", error))
            return false;
    }
    return session_require_servers(configuration, "bloom", error);
}

static void check_filter(struct session *session, const struct bloom_filter *filter,
                         struct findings *findings)
{
    struct error error;
    struct bloom_column *column = bloom_column_read(session, filter, &error);
    if (!column)
        findings_fault(findings, "Correct the filter's table or column.", "Bloom filter %s: %s", filter->name,
                       error.message);
    else
        findings_ok(findings, "Bloom filter %s: %s values of %s", filter->name,
                    bloom_kind_names[column->kind], filter->table_text);
    bloom_column_free(column);
    if (bloom_filter_topics(filter, session->configuration).count == 0)
        return;
    const struct kafka_settings *kafka = session->configuration->kafka;
    g_autofree char *group = g_strconcat(kafka->group, ".invalidate", NULL);
    kafka_check_topics(kafka, group, bloom_filter_topics(filter, session->configuration), findings);
}

static void check_redis(struct session *session, struct text key, struct findings *findings)
{
    struct error error;
    g_autoptr(redisReply) reply = redis_client_call(
        session->redis, key,
        REDIS_COMMAND(TEXT("EVAL"), TEXT("return redis.call('INFO', 'replication')"), TEXT("1"), key),
        &error);
    if (!reply || !redis_info_field(reply, "master_replid").data)
        findings_fault(findings, "Give the account +eval +evalsha +info and the keys cachewarden:*.",
                       "a Bloom filter's scripts can't read Redis's replication id: %s",
                       reply ? "INFO has none" : error.message);
}

static void check(const struct configuration *configuration, struct findings *findings)
{
    g_autoptr(session_t) session = session_new("bloom", configuration);
    for (size_t i = 0; i < count_filters(configuration); i++)
        check_filter(session, filter_at(configuration, i), findings);
    check_redis(session, filter_at(configuration, 0)->key, findings);
    session_check_primary(session, findings);
}

static void stop(void *running, int64_t deadline_ms)
{
    (void)deadline_ms;
    GPtrArray *keepers = running;
    for (size_t i = 0; i < keepers->len; i++)
        keeper_stop(keepers->pdata[i]);
    g_ptr_array_unref(keepers);
}

static void *start(const struct configuration *configuration, bool dry_run, struct error *error)
{
    GPtrArray *keepers = g_ptr_array_new_with_free_func((GDestroyNotify)keeper_free);
    for (size_t i = 0; i < count_filters(configuration); i++) {
        struct keeper *keeper = keeper_start(filter_at(configuration, i), configuration, dry_run, error);
        if (!keeper) {
            stop(keepers, 0);
            return NULL;
        }
        g_ptr_array_add(keepers, keeper);
    }
    return keepers;
}

static void describe(void *running, cJSON *status)
{
    GPtrArray *keepers = running;
    cJSON *filters = cJSON_AddArrayToObject(status, "filters");
    for (size_t i = 0; i < keepers->len; i++) {
        cJSON *filter = cJSON_CreateObject();
        cJSON_AddItemToArray(filters, filter);
        keeper_describe(keepers->pdata[i], filter);
    }
}

PART(bloom_part) = {
    .name = "bloom",
    .help = "Bloom filters in Redis, which tell applications that a row is absent without a query.",
    .section = &bloom_section,
    .validate = validate,
    .check = check,
    .start = start,
    .describe = describe,
    .stop = stop,
};
