#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/json/output.h"
#include "common/kafka/continuity.h"
#include "common/kafka/offsets.h"
#include "common/kafka/scan.h"
#include "worker/cli/command.h"
#include "worker/config/write_behind_settings.h"
#include "worker/database/worker_tables.h"
#include "worker/write_behind/checkpoints.h"
#include "worker/write_behind/stream/page.h"

enum { PAGE_ENTRIES = 1000, MOST_ENTRIES_COUNTED = 100000 };

static gboolean as_json;
static gboolean is_forced;
static gboolean is_unchecked;

static void print_json(const struct checkpoint_row *row, const char *position)
{
    cJSON *object = cJSON_CreateObject();
    json_add_string(object, "source", row->checkpoint.source);
    cJSON_AddStringToObject(object, "position", position);
    cJSON_AddNumberToObject(object, "epoch", row->checkpoint.position.epoch);
    cJSON_AddStringToObject(object, "updated_at", row->updated_at);
    json_print_line(object);
}

static void print_rows(const struct checkpoint_row *rows, size_t count)
{
    int width = (int)strlen("SOURCE");
    for (size_t i = 0; i < count; i++)
        width = MAX(width, (int)strlen(rows[i].checkpoint.source));
    if (!as_json)
        printf("%-*s  %-20s  %s\n", width, "SOURCE", "POSITION", "UPDATED (UTC)");
    for (const struct checkpoint_row *row = rows; row < rows + count; row++) {
        const struct checkpoint *checkpoint = &row->checkpoint;
        struct position_text position =
            position_format(source_name_kind(checkpoint->source), &checkpoint->position);
        if (as_json)
            print_json(row, position.text);
        else
            printf("%-*s  %-20s  %s\n", width, checkpoint->source, position.text, row->updated_at);
    }
}

static enum exit_status run_list(const struct invocation *invocation)
{
    struct error error;
    if (!write_behind_require_database(invocation->configuration, "checkpoint list", &error))
        return command_fail(EXIT_USAGE, &error);
    AUTO_ARENA(arena);
    struct mysql_connection *connection =
        mysql_connection_start(invocation->configuration->mysql, &arena, &error);
    struct checkpoint_row *rows = NULL;
    size_t count = 0;
    bool listed = connection && (checkpoints_list(connection, &rows, &count, &arena, &error) ||
                                 mysql_connection_failure(connection) == MYSQL_FAILURE_MISSING);
    if (listed)
        print_rows(rows, count);
    return listed ? EXIT_OK : command_fail(EXIT_FAILED, &error);
}

static bool parse_checkpoint(const struct invocation *invocation, struct checkpoint *wanted,
                             struct error *error)
{
    if (invocation->argument_count != 2)
        return error_set(error,
                         "give a source and a position, as in: checkpoint set kafka:cache.write:0 1500");
    wanted->source = invocation->arguments[0];
    const char *position = invocation->arguments[1];
    enum source_kind kind = source_name_kind(wanted->source);
    if (kind == SOURCE_INVALID)
        return error_set(error, "\"%s\" is not a source; write kafka:TOPIC:PARTITION or stream:KEY",
                         wanted->source);
    return position_parse(kind, position, &wanted->position) ||
           error_set(error, "\"%s\" is not %s", position,
                     kind == SOURCE_KAFKA ? "an offset; give the offset of the next message to apply"
                                          : "a stream id; give the id of the last entry to skip, or 0-0");
}

static bool is_within_partition(struct kafka_scan *scan, const char *topic, int32_t partition, int64_t offset,
                                struct error *error)
{
    AUTO_ARENA(arena);
    struct kafka_offsets offsets = {.topic = topic, .partition = partition, .questions = KAFKA_ASK_END};
    return kafka_offsets_ask(kafka_scan_fetcher(scan)->client, &offsets, 1, &arena, error) &&
           (offset <= offsets.end ||
            error_set(error,
                      "the partition ends at %" PRId64 ", so its next %" PRId64 " messages would be skipped",
                      offsets.end, offset - offsets.end));
}

/* Looks for the message before the offset as a reader will. Where it finds none, any later one shows another
 * log. */
static bool find_last_message(struct kafka_scan *scan, const char *topic, int32_t partition, int64_t offset,
                              uint64_t *fingerprint, struct error *error)
{
    struct continuity search = {.position.offset = offset};
    continuity_begin(&search);
    enum continuity_step step = CONTINUITY_FETCH;
    while (step == CONTINUITY_FETCH || (step == CONTINUITY_SKIP && search.short_since_ms == 0)) {
        struct kafka_scan_item item;
        if (step == CONTINUITY_FETCH)
            kafka_scan_start(scan, topic, partition, search.fetch_offset);
        kafka_scan_next(scan, &item);
        int64_t oldest = MIN(kafka_fetcher_oldest(kafka_scan_fetcher(scan), topic, partition), item.offset);
        if (item.kind == KAFKA_FETCHED_MESSAGE) {
            step = continuity_on_message(&search, kafka_message_position(item.message), oldest);
        } else if (item.kind == KAFKA_FETCHED_END) {
            step = continuity_on_end(&search, item.offset, oldest, clock_monotonic_ms());
        } else if (item.kind == KAFKA_FETCHED_REFUSAL) {
            continuity_on_refusal(&search);
            step = CONTINUITY_FETCH;
        } else if (item.kind == KAFKA_FETCHED_UNREADABLE) {
            step = CONTINUITY_PASS;
        } else {
            return error_set(error, "%s", item.reason.message);
        }
    }
    *fingerprint = MAX(search.position.fingerprint, FINGERPRINT_OF_REMOVED);
    return (step != CONTINUITY_SKIP && step != CONTINUITY_REWRITTEN) ||
           error_set(error, "the partition has just become shorter");
}

/* So that the worker can tell if the partition is replaced before it reads on. */
static bool anchor_in_partition(const struct kafka_settings *kafka, struct checkpoint *wanted,
                                struct error *error)
{
    static const atomic_bool is_cancelled;
    if (!kafka)
        return error_set(error, "the configuration has no kafka section");
    int32_t partition = 0;
    int64_t offset = (int64_t)wanted->position.major;
    uint64_t fingerprint = 0;
    g_autofree char *topic = source_name_topic(wanted->source, &partition);
    g_autofree char *group = g_strconcat(kafka->group, WRITE_BEHIND_GROUP_SUFFIX, NULL);
    struct kafka_scan *scan = kafka_scan_new(kafka, group, KAFKA_SCAN_COMMITTED, &is_cancelled, error);
    bool is_found = scan && is_within_partition(scan, topic, partition, offset, error) &&
                    find_last_message(scan, topic, partition, offset, &fingerprint, error);
    position_set_anchor(&wanted->position, fingerprint);
    kafka_scan_free(scan);
    return is_found;
}

/* The entries up to the wanted id that lie after the last one applied, or all of them if Redis has lost that.
 */
static bool count_passed(struct stream_access *access, const struct position *applied,
                         const struct position *wanted, int64_t *count)
{
    AUTO_STREAM_PAGE(page);
    struct position from = *wanted;
    for (bool is_first = true; !page.is_last && *count < MOST_ENTRIES_COUNTED; is_first = false) {
        if (!stream_read_back(access, &from, is_first, PAGE_ENTRIES, &page))
            return false;
        for (size_t i = 0; i < page.count; i++, ++*count) {
            from = position_after(&page.entries[i], 0);
            if (applied->fingerprint == 0 ? position_compare_numbers(&from, applied) <= 0
                                          : position_shares_message(&from, applied))
                return true;
        }
    }
    return true;
}

/* Ids alone don't say what was read: after a failover, new entries can get ids below the checkpoint. */
static bool check_entries(struct stream_access *access, const struct position *applied,
                          const struct position *wanted, struct error *error)
{
    AUTO_STREAM_PAGE(page);
    struct stream_facts facts;
    uint64_t now_ms = 0;
    int64_t count = 0;
    if (!stream_examine(access, &facts) || !stream_server_time(access, &now_ms) ||
        (applied->known && !stream_read_back(access, applied, true, 1, &page)))
        return error_set(error, "%s", access->failure.message);
    const struct position last = page.count > 0 ? position_after(page.entries, 0) : (struct position){0};
    bool is_intact = applied->fingerprint == 0 || position_shares_message(&last, applied);
    bool passes_none = !applied->known || (is_intact && position_compare_numbers(wanted, applied) <= 0);
    if (!passes_none && !count_passed(access, applied, wanted, &count))
        return error_set(error, "%s", access->failure.message);
    if (count > 0)
        return error_set(error,
                         "%" PRId64 "%s of the stream's entries up to that id would be skipped, and %s",
                         count, count < MOST_ENTRIES_COUNTED ? "" : " or more",
                         is_intact ? "MySQL lacks them"
                                   : "any of them may be unread, since Redis has lost the last one applied. "
                                     "Look at them with XRANGE");
    return position_compare_numbers(wanted, &facts.last_id) <= 0 || wanted->major <= now_ms ||
           error_set(error,
                     "the id is %" PRIu64 " ms ahead of Redis's clock, and new entries would be skipped "
                     "until then",
                     wanted->major - now_ms);
}

static bool check_stream(const struct redis_settings *redis, const struct position *applied,
                         const struct checkpoint *wanted, struct error *error)
{
    if (!redis)
        return error_set(error, "the configuration has no redis section");
    struct stream_access access;
    g_autoptr(redis_client_t) client = redis_client_new(redis);
    stream_access_init(&access, redis, client, strchr(wanted->source, ':') + 1);
    bool is_safe = check_entries(&access, applied, &wanted->position, error);
    stream_access_clear(&access);
    return is_safe;
}

static bool refuse_unchecked(struct error *error)
{
    const struct error cause = *error;
    return error_set(error, "%s; add --unchecked to set it all the same", cause.message);
}

static bool store(const struct configuration *configuration, struct mysql_connection *connection,
                  struct checkpoint *wanted, struct error *error)
{
    enum source_kind kind = source_name_kind(wanted->source);
    bool is_checked = !is_unchecked && (wanted->position.major > 0 || wanted->position.minor > 0);
    if (is_checked && kind == SOURCE_KAFKA && !anchor_in_partition(configuration->kafka, wanted, error))
        return refuse_unchecked(error);
    struct checkpoint current = {.source = wanted->source, .history = wanted->history};
    mysql_connection_set_role(connection, MYSQL_ROLE_PRIMARY);
    if (!worker_tables_ensure(connection, error) || !checkpoints_begin(connection, &current, 1, error))
        return false;
    struct position_text before = position_format(kind, &current.position);
    int direction =
        current.position.known ? position_compare_numbers(&wanted->position, &current.position) : 1;
    if (direction < 0 && !is_forced)
        return error_set(error,
                         "%s is at %s, so going back applies the writes in between a second time, "
                         "increments included; add --force if that is what you want",
                         wanted->source, before.text);
    if (is_checked && kind == SOURCE_STREAM &&
        !check_stream(configuration->redis, &current.position, wanted, error))
        return refuse_unchecked(error);
    history_add_operator_move(wanted->history, &current.position, &wanted->position, clock_wall_ms());
    if (!checkpoints_commit(connection, wanted, 1, error))
        return false;
    printf("%s: %s -> %s\n", wanted->source, before.text, position_format(kind, &wanted->position).text);
    return true;
}

static enum exit_status run_set(const struct invocation *invocation)
{
    struct error error;
    struct history history;
    struct checkpoint wanted = {.history = &history};
    if (!write_behind_require_database(invocation->configuration, "checkpoint set", &error) ||
        !parse_checkpoint(invocation, &wanted, &error))
        return command_fail(EXIT_USAGE, &error);
    AUTO_ARENA(arena);
    struct mysql_connection *connection =
        mysql_connection_start(invocation->configuration->mysql, &arena, &error);
    history_init(&history);
    bool stored = connection && store(invocation->configuration, connection, &wanted, &error);
    history_clear(&history);
    return stored ? EXIT_OK : command_fail(EXIT_FAILED, &error);
}

static const GOptionEntry list_options[] = {
    {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Print one JSON object per line", NULL},
    {0},
};

COMMAND(list_command) = {
    .name = "checkpoint list",
    .summary = "Show how far each partition and stream has been written to MySQL",
    .options = list_options,
    .run = run_list,
};

static const GOptionEntry set_options[] = {
    {"force", 0, 0, G_OPTION_ARG_NONE, &is_forced,
     "Allow moving the checkpoint back, which applies writes a second time", NULL},
    {"unchecked", 0, 0, G_OPTION_ARG_NONE, &is_unchecked,
     "Set the position without checking it against Kafka or Redis", NULL},
    {0},
};

COMMAND(set_command) = {
    .name = "checkpoint set",
    .arguments = "kafka:TOPIC:PARTITION NEXT_OFFSET | stream:KEY LAST_ID",
    .summary = "Set where write-behind resumes, after a gap or to take over from another consumer",
    .options = set_options,
    .run = run_set,
};
