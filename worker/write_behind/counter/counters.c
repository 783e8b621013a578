#include "worker/write_behind/counter/counters.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/embed.h"
#include "common/json/output.h"
#include "common/redis/lease.h"
#include "common/redis/slot.h"
#include "worker/config/write_behind_settings.h"
#include "worker/session/key_scan.h"
#include "worker/write_behind/checkpoints.h"

enum { RETRY_MS = 50 };

EMBED_TEXT(counter_correct_script, "worker/write_behind/counter/correct.lua");

/* The stream's last id, and as of that entry, the counters. One of another type reads as no number. Proxies
 * want each call's first key in place, so the stream stands there. */
static const char READ_SCRIPT[] =
    "local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]\n"
    "local found = redis.call('MGET', KEYS[1], unpack(KEYS, 2))\n"
    "local streams = redis.call('EXISTS', KEYS[1])\n"
    "for i = 2, #KEYS do\n"
    "  found[i] = found[i] or redis.call('EXISTS', KEYS[1], KEYS[i]) > streams and ''\n"
    "end\n"
    "found[1] = last and last[1] or '0-0'\n"
    "return found";
enum { LAST_ID, FIRST_COUNTER };

struct counter_run {
    struct session *session;
    struct counter_job *job;
    struct counter_column counters;
    struct stream_access access;
    struct redis_script read_script, correct_script;
    const char *source;
    struct text correction_key, last_correction;
    struct position barrier;
    uint64_t barrier_epoch; /* the client's */
    bool was_mended[QUERY_MOST_ENTRIES];
    struct arena arena; /* for one attempt */
};

static struct text format_number(struct counter_run *run, int64_t number)
{
    return text_from(arena_format(&run->arena, "%" PRId64, number));
}

static const redisReply *call(struct counter_run *run, const struct redis_script *script,
                              struct redis_command command, struct error *error)
{
    redisReply *reply = stream_call(&run->access, script, command);
    if (!reply)
        *error = run->access.failure;
    return reply ? arena_adopt(&run->arena, reply, freeReplyObject) : NULL;
}

/* Where the column is among the key template's; past the end if it isn't there. */
static size_t find_in_template(const struct counter_run *run, const struct column *column)
{
    const struct template_columns *columns = &run->job->rule.columns;
    size_t i = 0;
    while (i < columns->count && table_find_column(run->counters.table, columns->items[i].name) != column)
        i++;
    return i;
}

/* A step of 0 changes nothing, and its id spares the table's triggers all but the first. */
static struct text format_barrier(struct counter_run *run, const struct query_entry *entry)
{
    const struct table *table = run->counters.table;
    cJSON *write = ARENA_ADOPT(&run->arena, cJSON_CreateObject(), cJSON_Delete);
    cJSON_AddStringToObject(write, "op", "update");
    cJSON_AddStringToObject(write, "table", run->job->table);
    cJSON_AddStringToObject(write, "id", "cachewarden counter");
    cJSON_AddNumberToObject(cJSON_AddObjectToObject(write, "add"), run->counters.column->catalog->name, 0);
    cJSON *key = cJSON_AddObjectToObject(write, "key");
    for (const struct column *column = table->columns; column < table->columns + table->key_count; column++) {
        struct text value = entry->identity[find_in_template(run, column)];
        g_autofree char *base64 = g_base64_encode((const guchar *)value.data, value.size);
        if (column->class == CLASS_BINARY)
            cJSON_AddStringToObject(cJSON_AddObjectToObject(key, column->catalog->name), "base64", base64);
        else
            cJSON_AddStringToObject(
                key, column->catalog->name,
                arena_format(&run->arena, "%s%s", value.data, column->class == CLASS_TIMESTAMP ? "Z" : ""));
    }
    return text_from(arena_adopt(&run->arena, cJSON_PrintUnformatted(write), cJSON_free));
}

/* Redis may have lost entries that the worker's WAL has, and only MySQL can show them. They land before any
 * entry that is added now. Its landing also settles which earlier ones are duplicates or dead letters. */
static bool pass_barrier(struct counter_run *run, const struct query_entry *entry,
                         const struct position *checkpoint, struct error *error)
{
    if (!run->barrier.known || run->barrier_epoch != redis_client_epoch(run->session->redis)) {
        const redisReply *id = call(run, NULL,
                                    REDIS_COMMAND(TEXT("XADD"), run->access.key, TEXT("*"), TEXT("write"),
                                                  format_barrier(run, entry)),
                                    error);
        if (!id || !id->str || !position_parse(SOURCE_STREAM, id->str, &run->barrier))
            return id && error_set(error, "Redis gave no id for a new entry");
        run->barrier_epoch = redis_client_epoch(run->session->redis);
    }
    return (checkpoint->fingerprint != 0 && position_compare_numbers(checkpoint, &run->barrier) >= 0) ||
           error_set(error,
                     "no worker has flushed %s up to %s (its checkpoint is %s), so a WAL may hold writes "
                     "that Redis has lost; see `cachewarden status`",
                     run->source, position_format(SOURCE_STREAM, &run->barrier).text,
                     position_format(SOURCE_STREAM, checkpoint).text);
}

static bool is_same_redis(const struct counter_run *run, struct error *error)
{
    return run->barrier_epoch == redis_client_epoch(run->session->redis) ||
           error_set(error, "the connection to Redis keeps changing");
}

static const redisReply *read_counters(struct counter_run *run, struct position *last, struct error *error)
{
    const struct rule_query *query = run->counters.query;
    size_t key_count = FIRST_COUNTER + query->count;
    struct text *words = ARENA_NEW(&run->arena, struct text, 1 + key_count);
    words[0] = format_number(run, (int64_t)key_count);
    words[1 + LAST_ID] = run->access.key;
    for (size_t i = 0; i < query->count; i++)
        words[1 + FIRST_COUNTER + i] = query->entries[i].key;
    const redisReply *reply =
        call(run, &run->read_script, (struct redis_command){words, 1 + key_count}, error);
    if (reply && !(redis_reply_is_array(reply, key_count) && reply->element[LAST_ID]->str &&
                   position_parse(SOURCE_STREAM, reply->element[LAST_ID]->str, last))) {
        error_write(error, "Redis gave an unexpected reply to a stream command");
        return NULL;
    }
    return reply;
}

static bool correct(struct counter_run *run, struct text key, const struct counter_verdict *verdict,
                    struct error *error)
{
    if (verdict->outcome != COUNTER_LOADED && verdict->outcome != COUNTER_MENDED)
        return true;
    struct text name = arena_copy(&run->arena, text_from(lease_token_new().digits));
    const redisReply *reply = call(run, &run->correct_script,
                                   REDIS_COMMAND(TEXT("2"), run->correction_key, key, run->last_correction,
                                                 name, format_number(run, verdict->outcome == COUNTER_LOADED),
                                                 format_number(run, verdict->wanted - verdict->found)),
                                   error);
    run->last_correction = name;
    return reply &&
           (reply->integer == 1 || error_set(error, "something else keeps correcting these counters")) &&
           is_same_redis(run, error);
}

/* Carries out the verdicts, counts those that are final, and fails if any is not. */
static bool conclude(struct counter_run *run, const struct counter_verdict *verdicts, struct error *error)
{
    struct rule_query *query = run->counters.query;
    bool is_done = true;
    for (size_t i = 0; i < query->count; i++) {
        struct query_entry *entry = &query->entries[i];
        enum counter_outcome outcome = verdicts[i].outcome;
        if (!entry->value.data)
            continue;
        if (!correct(run, entry->key, &verdicts[i], error))
            return false;
        if (outcome == COUNTER_OFF || outcome == COUNTER_MENDED || outcome == COUNTER_UNREADABLE)
            run->job->report(entry->key, &verdicts[i]);
        run->was_mended[i] |= outcome == COUNTER_MENDED;
        entry->is_wanted = !verdicts[i].is_final;
        if (verdicts[i].is_final)
            run->job->counts[run->was_mended[i] ? COUNTER_MENDED : outcome]++;
        else
            is_done = error_set(error, "%s depends on whether MySQL takes writes that are still on their way",
                                key_printable(entry->key, &run->arena));
    }
    return is_done;
}

/* Inside one snapshot of MySQL. Only the entries that are still wanted, and have a cell, get a value. */
static bool settle(struct counter_run *run, struct error *error)
{
    struct rule_query *query = run->counters.query;
    struct checkpoint checkpoint = {.source = run->source};
    if (!checkpoints_read(run->session->mysql, &checkpoint, 1, error))
        return error_prefix(error, "cannot read the checkpoint, which a running worker keeps");
    if (!rule_query_read(query, error))
        return false;
    const struct query_entry *first = query->entries;
    while (first < query->entries + query->count && !first->value.data)
        first++;
    if (first == query->entries + query->count)
        return true;

    struct position last;
    struct pending_steps *steps = ARENA_NEW(&run->arena, struct pending_steps, query->count);
    const redisReply *found =
        pass_barrier(run, first, &checkpoint.position, error) ? read_counters(run, &last, error) : NULL;
    if (!found || !pending_read(&run->counters, &run->access, checkpoint.position, &last, steps, error) ||
        !is_same_redis(run, error))
        return false;
    struct counter_verdict *verdicts = ARENA_NEW(&run->arena, struct counter_verdict, query->count);
    for (size_t i = 0; i < query->count; i++) {
        const redisReply *counter = found->element[FIRST_COUNTER + i];
        if (query->entries[i].value.data)
            verdicts[i] = counter_judge(run->job->action, (struct text){counter->str, counter->len},
                                        query->entries[i].value, &steps[i]);
    }
    return conclude(run, verdicts, error);
}

/* Before the snapshot, since a correction made after it may rest on a newer cell. */
static bool read_last_correction(struct counter_run *run, struct error *error)
{
    const redisReply *reply = call(run, NULL, REDIS_COMMAND(TEXT("GET"), run->correction_key), error);
    run->last_correction = reply && reply->str ? redis_reply_text(reply) : TEXT("");
    return reply;
}

static bool attempt(struct counter_run *run, struct error *error)
{
    struct mysql_connection *mysql = run->session->mysql;
    arena_reset(&run->arena);
    bool is_settled =
        session_open_mysql(run->session, error) && read_last_correction(run, error) &&
        mysql_connection_run(mysql, error, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ") &&
        mysql_connection_run(mysql, error, MYSQL_SQL_BEGIN) && settle(run, error);
    struct error ignored;
    if (mysql_connection_is_open(mysql) && !mysql_connection_run(mysql, &ignored, MYSQL_SQL_ROLLBACK))
        mysql_connection_close(mysql);
    return is_settled;
}

/* An outage is waited out too, since this is what people run during a failover. */
static bool settle_batch(struct counter_run *run, struct error *error)
{
    int64_t deadline_ms = clock_monotonic_ms() + run->job->timeout_ms;
    while (!attempt(run, error)) {
        if (run->access.was_refused)
            return false;
        if (clock_monotonic_ms() >= deadline_ms || !session_sleep(run->session, RETRY_MS))
            return error_prefix(error, "gave up after %g s (--timeout)", (double)run->job->timeout_ms / 1000);
    }
    memset(run->was_mended, 0, sizeof run->was_mended);
    rule_query_clear(run->counters.query);
    return true;
}

static bool visit_row(void *context, const struct text *identity, struct error *error)
{
    struct counter_run *run = context;
    struct rule_query *query = run->counters.query;
    if (!rule_query_add_identity(query, identity, error))
        return false;
    struct text key = query->count > 0 ? query->entries[query->count - 1].key : run->access.key;
    if (redis_slot_of(key) != redis_slot_of(run->access.key)) {
        struct error ignored;
        const struct redis_map *map = redis_client_map(run->session->redis, &ignored);
        if (map && map->is_cluster)
            return error_set(error, "in a Cluster, %s needs the {hash tag} of the stream %s",
                             key_printable(key, &run->arena), run->job->stream);
    }
    return !rule_query_is_full(query) || settle_batch(run, error);
}

static bool find_column(struct counter_run *run, struct error *error)
{
    struct counter_column *counters = &run->counters;
    const struct table_lookup *lookup =
        tables_find(counters->tables, run->session->mysql, text_from(run->job->table));
    if (lookup->state != TABLE_READY)
        return error_set(error, "%s", lookup->problem);
    const struct table *table = counters->table = lookup->table;
    const struct column *column = counters->column = table_find_column(table, text_from(run->job->column));
    if (!column)
        return error_set(error, "%s has no column %s", table->name, run->job->column);
    if (column->class != CLASS_EXACT || column->scale != 0 || column->rank < table->key_count)
        return error_set(error, "a counter needs an integer column of %s, outside its key; %s is not one",
                         table->name, run->job->column);
    for (size_t i = 0; i < run->job->rule.columns.count; i++) {
        struct text name = run->job->rule.columns.items[i].name;
        if (!table_find_column(table, name))
            return error_set(error, "%s has no column %.*s; for a hash tag, write {{%.*s}}", table->name,
                             TEXT_FORMAT(name), TEXT_FORMAT(name));
    }
    if (table->key_count == 0)
        return error_set(error, "%s has no primary key, so no write can change a row", table->name);
    for (size_t i = 0; i < table->key_count; i++) {
        if (table->columns[i].class == CLASS_BIT)
            return error_set(error, "a counter can't be named by %s, a BIT column",
                             table->columns[i].catalog->name);
        if (find_in_template(run, &table->columns[i]) == run->job->rule.columns.count)
            return error_set(error, "%s must hold {%s}, so that each row has its own counter",
                             run->job->rule.key, table->columns[i].catalog->name);
    }
    /* If the worker would refuse the barrier, it would refuse every reservation. */
    struct query_entry sample = {0};
    for (size_t i = 0; i < REFRESH_MOST_COLUMNS; i++)
        sample.identity[i] = TEXT("");
    struct write_message message;
    return write_message_parse(ARENA_ADOPT(&run->arena, json_parser_new(), json_parser_free),
                               format_barrier(run, &sample), &message, &run->arena, error) &&
           table_settings_allow(table->settings, message.items, error) &&
           (!table->version ||
            error_set(error, "%s has a version_column, so it can't hold counters, which need \"add\"",
                      table->name));
}

static bool open_query(struct counter_run *run, struct arena *arena, struct error *error)
{
    struct counter_column *counters = &run->counters;
    struct refresh_rule *rule = &run->job->rule;
    g_autoptr(GString) sql = g_string_new(NULL);
    for (size_t i = 0; i < rule->columns.count; i++)
        sql_append(sql, "%s%n", i ? ", " : "", arena_copy(arena, rule->columns.items[i].name).data);
    counters->key_columns = arena_copy(arena, sql_text(sql)).data;
    rule->query = arena_format(arena, "SELECT %s, %s AS `value` FROM %s WHERE (%s\n)", sql->str,
                               counters->column->quoted, counters->table->quoted,
                               run->job->condition ? run->job->condition : "TRUE");
    counters->query = rule_query_open(run->session, rule, NULL, error);
    return counters->query;
}

bool counters_run(struct session *session, struct counter_job *job, struct error *error)
{
    AUTO_ARENA(arena);
    const struct configuration *configuration = session->configuration;
    const struct apply_settings *apply = &write_behind_settings_of(configuration)->apply;
    struct counter_run run = {
        .session = session,
        .job = job,
        .counters = {.tables =
                         ARENA_ADOPT(&arena, tables_new(apply, configuration->mysql->url.path), tables_free),
                     .zones = {.application = apply->time_zone}}, /* the session is in UTC */
        .source = arena_adopt(&arena, source_name_of_stream(job->stream), g_free),
        .correction_key =
            text_from(arena_format(&arena, OWN_KEY_PREFIX "correction:{%s}:%s",
                                   redis_tag_for_slot(redis_slot_of(text_from(job->stream))), job->stream)),
    };
    stream_access_init(&run.access, configuration->redis, session->redis, job->stream);
    redis_script_init(&run.read_script, READ_SCRIPT);
    redis_script_init(&run.correct_script, counter_correct_script);
    tables_start_transaction(run.counters.tables);
    bool is_done = session_open_mysql(session, error) && find_column(&run, error) &&
                   open_query(&run, &arena, error) &&
                   rule_query_list(run.counters.query, visit_row, &run, error) &&
                   (run.counters.query->count == 0 || settle_batch(&run, error));
    rule_query_free(run.counters.query);
    stream_access_clear(&run.access);
    arena_free(&run.arena);
    return is_done;
}
