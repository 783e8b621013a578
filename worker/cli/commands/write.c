#include "common/kafka/topic_pattern.h"
#include "common/mysql/connection.h"
#include "common/write/receipts.h"
#include "worker/cli/options.h"
#include "worker/cli/produce.h"
#include "worker/config/write_behind_settings.h"

static char *topic;
static char *stream;
static char *chosen_key;
static gboolean waits;
static char *timeout;

struct writing {
    const struct apply_settings *apply; /* NULL if this configuration can't judge the messages */
    const char *default_database;       /* or NULL */
    bool needs_key;
    struct receipts *receipts; /* NULL unless it waits */
    uint32_t count;
    struct json_parser *parser;
    struct arena arena; /* one message's */
};

static bool check_item(struct writing *writing, const struct write_message *message, size_t index,
                       struct error *error)
{
    const struct write_item *item = &message->items[index];
    char *spelling = (char *)arena_copy(&writing->arena, item->table).data, *dot = strchr(spelling, '.');
    if (dot)
        *dot = '\0';
    const char *database = dot ? spelling : writing->default_database, *name = dot ? dot + 1 : spelling;
    const struct table_settings *table =
        apply_settings_find_table(writing->apply, writing->default_database, database, name);
    bool is_allowed = table ? table_settings_allow(table, item, error)
                            : error_set(error, "%s.%s is not in write_behind.tables", database, name);
    return is_allowed ||
           write_message_blame(error, index, message->count,
                               text_from(arena_format(&writing->arena, "%s.%s", database, name)));
}

static bool prepare(void *context, struct text *text, GString *key, struct error *error)
{
    struct writing *writing = context;
    struct write_message message;
    arena_reset(&writing->arena);
    if (!write_message_parse(writing->parser, *text, &message, &writing->arena, error))
        return false;
    for (size_t i = 0; writing->apply && i < message.count; i++) {
        if (!check_item(writing, &message, i, error))
            return false;
    }
    if (chosen_key)
        g_string_assign(key, chosen_key);
    else if (writing->needs_key && !write_message_key(&message, writing->default_database, key, error))
        return false;
    if (writing->receipts)
        *text = receipts_attach(writing->receipts, writing->count++, *text, &message, &writing->arena, error);
    return text->data;
}

static bool query(void *connection, const char *sql, struct receipts *receipts, struct error *error)
{
    AUTO_ARENA(arena);
    struct mysql_result rows;
    if (!mysql_connection_open(connection, error) ||
        !mysql_connection_query(connection, &rows, &arena, error, "%s", sql))
        return false;
    for (size_t row = 0; row < rows.row_count; row++)
        receipts_add_row(receipts, mysql_result_string(&rows, row, 0), mysql_result_string(&rows, row, 1));
    return true;
}

static int report_refusal(void *number, void *reason, void *origins)
{
    const struct origins *sent = origins;
    if (GPOINTER_TO_SIZE(number) < sent->numbers->len)
        log_error("%s%zu: %s", sent->kind, g_array_index(sent->numbers, size_t, GPOINTER_TO_SIZE(number)),
                  (const char *)reason);
    return false;
}

static enum exit_status send_and_wait(const struct configuration *configuration, struct sending *sending,
                                      int64_t timeout_ms)
{
    struct error error;
    struct writing *writing = sending->context;
    struct mysql_connection *connection = mysql_connection_new(configuration->mysql);
    mysql_connection_set_role(connection, MYSQL_ROLE_PRIMARY_PREFERRED);
    struct receipts receipts;
    struct origins origins = {.numbers = g_array_new(false, false, sizeof(size_t))};
    writing->receipts = &receipts;
    sending->origins = &origins;
    enum exit_status status = receipts_open(&receipts, query, connection, &error)
                                  ? produce_run(configuration, sending)
                                  : command_fail(EXIT_FAILED, &error);
    if (origins.sent > 0) {
        /* A message that was not acknowledged may have arrived, so it is waited for too. */
        bool is_known = receipts_wait(&receipts, origins.sent, timeout_ms, &error);
        g_tree_foreach(receipts.reasons, report_refusal, &origins);
        bool has_refusal = origins.has_unsent || g_tree_nnodes(receipts.reasons) > 0;
        if (!is_known)
            log_error("%s; `cachewarden status` shows whether the worker is running or stuck", error.message);
        status = !is_known ? EXIT_UNKNOWN : has_refusal ? EXIT_FAILED : EXIT_OK;
    }
    writing->receipts = NULL;
    sending->origins = NULL;
    g_array_unref(origins.numbers);
    receipts_clear(&receipts);
    mysql_connection_free(connection);
    return status;
}

static bool choose_destination(const struct configuration *configuration, struct sending *sending,
                               struct error *error)
{
    const struct write_behind_settings *settings = write_behind_settings_of(configuration);
    if (topic && stream)
        return error_set(error, "give --topic or --stream, not both");
    bool has_only_streams = settings && settings->topics.count == 0 && settings->streams.count > 0;
    sending->stream = stream ? stream : has_only_streams && !topic ? settings->streams.items[0] : NULL;
    if (sending->stream)
        return configuration_require(configuration->redis, "redis", "write", error);
    sending->topic = produce_choose_topic(topic, settings ? settings->topics : (struct string_list){0},
                                          "write_behind.topics", error);
    return sending->topic && configuration_require(configuration->kafka, "kafka", "write", error);
}

/* A topic or stream that isn't listed is another worker's, with tables of its own. */
static const struct apply_settings *find_apply_settings(const struct configuration *configuration,
                                                        const struct sending *sending)
{
    const struct write_behind_settings *settings = write_behind_settings_of(configuration);
    if (!settings)
        return NULL;
    bool is_listed = sending->topic && kafka_topics_cover(settings->topics, sending->topic);
    for (size_t i = 0; sending->stream && i < settings->streams.count; i++)
        is_listed |= g_str_equal(settings->streams.items[i], sending->stream);
    return is_listed ? &settings->apply : NULL;
}

static bool read_options(const struct configuration *configuration, int64_t *timeout_ms, struct error *error)
{
    if (chosen_key && !*chosen_key)
        return error_set(error, "--key cannot be empty");
    if (!waits)
        return !timeout || error_set(error, "--timeout goes with --wait");
    return option_read("timeout", SETTING_DURATION, "1ms", timeout, timeout_ms, error) &&
           write_behind_require_database(configuration, "write --wait", error);
}

static enum exit_status run(const struct invocation *invocation)
{
    const struct configuration *configuration = invocation->configuration;
    struct error error;
    struct writing writing = {.default_database = configuration->mysql && *configuration->mysql->url.path
                                                      ? configuration->mysql->url.path
                                                      : NULL};
    struct sending sending = {
        .count = (size_t)invocation->argument_count, .prepare = prepare, .context = &writing};
    int64_t timeout_ms = RECEIPTS_DEFAULT_TIMEOUT_MS;
    if (!choose_destination(configuration, &sending, &error) ||
        !read_options(configuration, &timeout_ms, &error))
        return command_fail(EXIT_USAGE, &error);
    AUTO_ARENA(arena);
    sending.messages = ARENA_NEW(&arena, struct text, sending.count);
    for (size_t i = 0; i < sending.count; i++)
        sending.messages[i] = text_from(invocation->arguments[i]);
    if (writing.default_database)
        writing.apply = find_apply_settings(configuration, &sending);
    writing.needs_key = sending.topic;
    writing.parser = ARENA_ADOPT(&arena, json_parser_new(), json_parser_free);
    enum exit_status status =
        waits ? send_and_wait(configuration, &sending, timeout_ms) : produce_run(configuration, &sending);
    arena_free(&writing.arena);
    return status;
}

static const GOptionEntry options[] = {
    {"topic", 0, 0, G_OPTION_ARG_STRING, &topic,
     "The Kafka topic to send to; by default the first of write_behind.topics", "TOPIC"},
    {"stream", 0, 0, G_OPTION_ARG_STRING, &stream,
     "Append to this Redis stream; without topics, the default is the first of write_behind.streams", "KEY"},
    {"key", 0, 0, G_OPTION_ARG_FILENAME, &chosen_key,
     "The Kafka key for all messages; by default each is keyed by its first row", "KEY"},
    {"wait", 0, 0, G_OPTION_ARG_NONE, &waits,
     "Wait for MySQL; exit with 0 if all writes are committed, 1 if one was refused, 3 if the outcome is "
     "unknown",
     NULL},
    {"timeout", 0, 0, G_OPTION_ARG_STRING, &timeout, "How long to wait after sending; 30s by default",
     "DURATION"},
    {0},
};

COMMAND(write_command) = {
    .name = "write",
    .arguments = "[JSON...]",
    .summary = "Send write messages, from the arguments or standard input",
    .options = options,
    .run = run,
};
