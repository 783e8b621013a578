#include "common/write/message.h"
#include "worker/cli/produce.h"
#include "worker/config/write_behind_settings.h"

static char *topic;

struct writing {
    struct json_parser *parser;
    const char *default_database;
};

static bool prepare(void *context, struct text message, GString *key, struct error *error)
{
    struct writing *writing = context;
    return write_message_partition_key(writing->parser, message, writing->default_database, key, error);
}

static enum exit_status run(const struct invocation *invocation)
{
    const struct configuration *configuration = invocation->configuration;
    const struct write_behind_settings *settings = write_behind_settings_of(configuration);
    struct error error;
    struct writing writing = {.default_database = configuration->mysql && *configuration->mysql->url.path
                                                      ? configuration->mysql->url.path
                                                      : NULL};
    struct sending sending = {
        .topic = produce_choose_topic(topic, settings ? settings->topics : (struct string_list){0},
                                      "write_behind.topics", &error),
        .count = (size_t)invocation->argument_count,
        .prepare = prepare,
        .context = &writing,
    };
    if (!sending.topic || !configuration_require(configuration->kafka, "kafka", "write", &error))
        return command_fail(EXIT_USAGE, &error);
    sending.messages = g_new(struct text, sending.count);
    for (size_t i = 0; i < sending.count; i++)
        sending.messages[i] = text_from(invocation->arguments[i]);
    writing.parser = json_parser_new();
    enum exit_status status = produce_run(configuration->kafka, &sending);
    json_parser_free(writing.parser);
    g_free(sending.messages);
    return status;
}

static const GOptionEntry options[] = {
    {"topic", 0, 0, G_OPTION_ARG_STRING, &topic, "Where to send; by default the first of write_behind.topics",
     "TOPIC"},
    {0},
};

COMMAND(write_command) = {
    .name = "write",
    .arguments = "[JSON...]",
    .summary = "Send write messages, from the arguments or standard input",
    .options = options,
    .run = run,
};
