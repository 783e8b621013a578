#include <stdio.h>

#include "common/clock.h"
#include "common/json/output.h"
#include "common/kafka/scan.h"
#include "worker/cli/command.h"
#include "worker/config/write_behind_settings.h"
#include "worker/database/worker_tables.h"
#include "worker/write_behind/checkpoints.h"

enum { MOST_EMPTY_OFFSETS = 4 };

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
                     kind == SOURCE_KAFKA ? "an offset; give that of the next message to apply"
                                          : "a stream id; give that of the last entry to leave out, or 0-0");
}

static bool starts_at_or_after(struct kafka_scan *scan, const char *topic, int32_t partition, int64_t offset)
{
    struct kafka_scan_item oldest;
    kafka_scan_start(scan, topic, partition, RD_KAFKA_OFFSET_BEGINNING);
    kafka_scan_next(scan, &oldest);
    return (oldest.kind == KAFKA_FETCHED_MESSAGE || oldest.kind == KAFKA_FETCHED_END) &&
           oldest.offset >= offset;
}

/* So that the worker can tell if the partition is replaced before it reads on. */
static bool anchor_in_partition(const struct kafka_settings *kafka, struct checkpoint *wanted,
                                struct error *error)
{
    static const atomic_bool is_cancelled;
    int32_t partition = 0;
    struct log_position last = {.offset = (int64_t)wanted->position.major};
    g_autofree char *topic = source_name_topic(wanted->source, &partition);
    g_autofree char *group = g_strconcat(kafka->group, WRITE_BEHIND_GROUP_SUFFIX, NULL);
    struct kafka_scan *scan = kafka_scan_new(kafka, group, KAFKA_SCAN_COMMITTED, &is_cancelled, error);
    bool is_answered = scan;
    for (; is_answered && last.fingerprint == 0 && last.trailing < MIN(last.offset, MOST_EMPTY_OFFSETS);
         last.trailing++)
        is_answered = kafka_scan_last_message(scan, topic, partition, &last, error);
    if (is_answered && last.fingerprint == 0 && starts_at_or_after(scan, topic, partition, last.offset))
        last.fingerprint = FINGERPRINT_OF_REMOVED;
    position_set_anchor(&wanted->position, last.fingerprint);
    kafka_scan_free(scan);
    return is_answered ||
           error_prefix(
               error, "Kafka must show which log this offset is in; add --unchecked to set it all the same");
}

static bool store(struct mysql_connection *connection, struct checkpoint *wanted, struct error *error)
{
    struct checkpoint current = {.source = wanted->source, .history = wanted->history};
    mysql_connection_set_role(connection, MYSQL_ROLE_PRIMARY);
    if (!worker_tables_ensure(connection, error) || !checkpoints_begin(connection, &current, 1, error))
        return false;
    enum source_kind kind = source_name_kind(wanted->source);
    struct position_text before = position_format(kind, &current.position);
    int direction =
        current.position.known ? position_compare_numbers(&wanted->position, &current.position) : 1;
    if (direction < 0 && !is_forced)
        return error_set(error,
                         "%s is at %s, so going back applies the writes in between a second time, "
                         "increments included; add --force if that is what you want",
                         wanted->source, before.text);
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
    const struct kafka_settings *kafka = invocation->configuration->kafka;
    bool needs_anchor = kafka && !is_unchecked && source_name_kind(wanted.source) == SOURCE_KAFKA &&
                        wanted.position.major > 0;
    bool stored = connection && (!needs_anchor || anchor_in_partition(kafka, &wanted, &error)) &&
                  store(connection, &wanted, &error);
    history_clear(&history);
    return stored ? EXIT_OK : command_fail(EXIT_FAILED, &error);
}

static const GOptionEntry list_options[] = {
    {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Print a JSON object a line", NULL},
    {0},
};

COMMAND(list_command) = {
    .name = "checkpoint list",
    .summary = "Show how far each partition and stream has been written to MySQL",
    .options = list_options,
    .run = run_list,
};

static const GOptionEntry set_options[] = {
    {"force", 0, 0, G_OPTION_ARG_NONE, &is_forced, "Allow going back, which applies writes again", NULL},
    {"unchecked", 0, 0, G_OPTION_ARG_NONE, &is_unchecked,
     "Don't ask Kafka; the worker then can't tell if the partition is replaced before it reads on", NULL},
    {0},
};

COMMAND(set_command) = {
    .name = "checkpoint set",
    .arguments = "kafka:TOPIC:PARTITION NEXT_OFFSET | stream:KEY LAST_ID",
    .summary = "Move a checkpoint, to take over from another flusher or to go on after a gap",
    .options = set_options,
    .run = run_set,
};
