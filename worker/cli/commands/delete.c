#include <poll.h>
#include <unistd.h>

#include "common/config/value.h"
#include "common/json/json.h"
#include "worker/cli/produce.h"
#include "worker/config/invalidate_settings.h"
#include "worker/config/write_behind_settings.h"
#include "worker/engine/deleter.h"
#include "worker/rules/decoder.h"

static char *topic;
static char *second_delete_after;
static char **keys;
static char **tags;
static char **prefixes;

/* Judges messages as the worker will, when this configuration is the worker's. */
struct checking {
    const char *topic;
    struct decoder *decoder;
    struct arena arena;
    GArray *effects;
};

/* Where no topic takes messages, the command makes the deletes itself. */
struct deleting {
    struct checking *checking;
    const struct configuration *configuration;
    struct deleter *deleter; /* made at first use */
    size_t requests;
    bool has_refusal, has_failed;
};

static bool prepare(void *context, struct text *message, GString *key, struct error *error)
{
    (void)key;
    struct checking *checking = context;
    if (!checking->decoder)
        return true;
    struct message_facts facts;
    arena_reset(&checking->arena);
    return decoder_decode(checking->decoder,
                          &(struct decoder_message){.topic = text_from(checking->topic), .value = *message},
                          &checking->arena, g_array_set_size(checking->effects, 0), &facts,
                          error) == DECODE_DONE;
}

static void finish_deletes(struct deleting *deleting)
{
    struct error error;
    if (deleting->deleter && !deleter_run(deleting->deleter, &error)) {
        log_error("%s", error.message);
        deleting->has_failed = true;
    }
    for (size_t i = 0; !deleting->has_failed && i < deleting->requests; i++) {
        if (!deleter_refusal(deleting->deleter, i))
            continue;
        log_error("%s", deleter_refusal(deleting->deleter, i));
        deleting->has_refusal = true;
    }
    deleting->requests = 0;
    g_clear_pointer(&deleting->deleter, deleter_free);
}

/* A batch takes the delay of the second delete, so it isn't ended while more input is ready. */
static void finish_if_idle(void *deleting)
{
    if (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) == 0)
        finish_deletes(deleting);
}

static bool add_deletes(void *context, struct text *message, GString *key, struct error *error)
{
    enum { MOST_BYTES = 32 * 1024 * 1024 };
    struct deleting *deleting = context;
    if (deleting->has_failed)
        return error_set(error, "not tried, since Redis has failed");
    if (!prepare(deleting->checking, message, key, error))
        return false;
    if (!deleting->deleter)
        deleting->deleter = deleter_new(deleting->configuration, &(struct deleter_options){.name = "delete"});
    const GArray *effects = deleting->checking->effects;
    deleter_add(deleting->deleter, (const struct effect *)effects->data, effects->len);
    deleting->requests++;
    if (deleter_bytes(deleting->deleter) > MOST_BYTES)
        finish_deletes(deleting);
    return true;
}

static enum exit_status delete_directly(const struct configuration *configuration, struct sending sending)
{
    struct deleting deleting = {.checking = sending.context, .configuration = configuration};
    sending.prepare = add_deletes;
    sending.idle = finish_if_idle;
    sending.context = &deleting;
    enum exit_status status = produce_prepare_all(&sending);
    finish_deletes(&deleting);
    return deleting.has_failed || deleting.has_refusal ? EXIT_FAILED : status;
}

static void add_member(cJSON *message, const char *name, const char *value)
{
    cJSON *list = cJSON_GetObjectItem(message, name);
    cJSON_AddItemToArray(list ? list : cJSON_AddArrayToObject(message, name), cJSON_CreateString(value));
}

static void add_members(cJSON *message, const char *name, char **values)
{
    for (; values && *values; values++)
        add_member(message, name, *values);
}

/* An argument that is a JSON object or array is a message of its own; the other arguments and the options
 * make one. */
static bool gather_messages(const struct invocation *invocation, struct sending *sending, struct arena *arena,
                            struct error *error)
{
    int64_t delay_ms = 0;
    if (second_delete_after && !value_parse_duration(second_delete_after, &delay_ms, error))
        return error_prefix(error, "--second-delete-after");
    sending->messages = ARENA_NEW(arena, struct text, (size_t)invocation->argument_count + 1);
    cJSON *message = ARENA_ADOPT(arena, cJSON_CreateObject(), cJSON_Delete);
    struct json_parser *parser = json_parser_new();
    for (char **argument = invocation->arguments; *argument; argument++) {
        const struct datum *parsed = json_parse(parser, text_from(*argument), error);
        if (datum_is(parsed, DATUM_OBJECT) || datum_is(parsed, DATUM_ARRAY))
            sending->messages[sending->count++] = text_from(*argument);
        else if (strcmp(*argument, "-") != 0 || invocation->argument_count > 1)
            add_member(message, "keys", *argument);
    }
    json_parser_free(parser);
    add_members(message, "keys", keys);
    add_members(message, "tags", tags);
    add_members(message, "prefixes", prefixes);
    if (!message->child)
        return !second_delete_after ||
               error_set(error, "--second-delete-after goes with keys, tags or prefixes");
    if (second_delete_after)
        cJSON_AddNumberToObject(message, "second_delete_after_ms", (double)delay_ms);
    char *printed = arena_adopt(arena, cJSON_PrintUnformatted(message), cJSON_free);
    sending->messages[sending->count++] = text_from(printed);
    return true;
}

static enum exit_status run(const struct invocation *invocation)
{
    const struct configuration *configuration = invocation->configuration;
    const struct invalidate_settings *settings = invalidate_settings_of(configuration);
    struct error error;
    AUTO_ARENA(arena);
    bool is_direct = !topic && settings && settings->binlog && settings->rules.message_topics.count == 0;
    struct checking checking = {
        .topic = is_direct ? ""
                           : produce_choose_topic(
                                 topic, settings ? settings->rules.message_topics : (struct string_list){0},
                                 "invalidate.message_topics", &error)};
    struct sending sending = {
        .topic = checking.topic, .prepare = prepare, .context = &checking, .may_repeat = true};
    if (!sending.topic ||
        !(is_direct ? configuration_require(configuration->redis, "redis", "delete", &error)
                    : configuration_require(configuration->kafka, "kafka", "delete", &error)) ||
        !gather_messages(invocation, &sending, &arena, &error))
        return command_fail(EXIT_USAGE, &error);
    const struct protected_keys protected_keys = protected_keys_of(configuration, &arena);
    checking.decoder = settings ? decoder_new(&settings->rules, &protected_keys, NULL, NULL, NULL) : NULL;
    checking.effects = g_array_new(FALSE, FALSE, sizeof(struct effect));
    enum exit_status status =
        is_direct ? delete_directly(configuration, sending) : produce_run(configuration, &sending);
    decoder_free(checking.decoder);
    g_array_free(checking.effects, TRUE);
    arena_free(&checking.arena);
    return status;
}

static const GOptionEntry options[] = {
    {"key", 0, 0, G_OPTION_ARG_STRING_ARRAY, &keys,
     "A key to delete, taken literally even if it looks like JSON; repeatable", "KEY"},
    {"tag", 0, 0, G_OPTION_ARG_STRING_ARRAY, &tags, "A tag; repeatable", "TAG"},
    {"prefix", 0, 0, G_OPTION_ARG_STRING_ARRAY, &prefixes,
     "Delete every key with this prefix, which allowed_prefixes must allow; repeatable", "PREFIX"},
    {"second-delete-after", 0, 0, G_OPTION_ARG_STRING, &second_delete_after,
     "The delay before the second delete (default: invalidate.second_delete_after)", "DURATION"},
    {"topic", 0, 0, G_OPTION_ARG_STRING, &topic,
     "The Kafka topic to send to; by default the first of invalidate.message_topics", "TOPIC"},
    {0},
};

COMMAND(delete_command) = {
    .name = "delete",
    .arguments = "[KEY|JSON...]",
    .summary = "Delete keys, tags or prefixes, from the arguments or standard input",
    .options = options,
    .run = run,
};
