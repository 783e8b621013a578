#include <errno.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/json/reader.h"
#include "common/sql/bytes.h"
#include "worker/changes/sql_lexer.h"
#include "worker/changes/value.h"
#include "worker/cli/command.h"
#include "worker/cli/preview.h"
#include "worker/config/invalidate_settings.h"
#include "worker/config/write_behind_settings.h"
#include "worker/rules/decoder.h"
#include "worker/rules/lookup.h"
#include "worker/rules/prefix.h"
#include "worker/rules/sweep.h"

static char *topic;
static gboolean is_keyed;
static gboolean is_verbose;
static gboolean is_run;

struct explanation {
    const struct rule_settings *settings;
    struct decoder *decoder;
    struct json_reader *reader;
    struct arena arena;
    GArray *effects;
    GString *output;
    struct preview preview;
    size_t line; /* of the input */
    size_t ambiguous_count;
    int write_errno;
};

static void flush_output(void *context)
{
    struct explanation *explanation = context;
    GString *output = explanation->output;
    if (fwrite(output->str, 1, output->len, stdout) != output->len || fflush(stdout) != 0)
        explanation->write_errno = errno;
    g_string_truncate(output, 0);
}

static bool is_utf8(struct text text)
{
    /* GLib stops at a NUL, which JSON can hold. */
    const char *end = text.data + text.size;
    for (const char *at = text.data; !g_utf8_validate_len(at, (gsize)(end - at), &at); at++) {
        if (*at)
            return false;
    }
    return true;
}

/* Bytes that aren't text go into the member `name`_hex. */
static void append_member(GString *output, const char *name, struct text bytes)
{
    g_string_append(g_string_append(output, ",\""), name);
    if (is_utf8(bytes)) {
        value_append_json_string(g_string_append(output, "\":"), bytes);
        return;
    }
    g_string_append(output, "_hex\":\"");
    g_string_set_size(output, output->len + 2 * bytes.size);
    bytes_put_hex(output->str + output->len - 2 * bytes.size, bytes);
    g_string_append_c(output, '"');
}

static void append_expressions(GString *output, struct sweep_terms terms)
{
    append_member(output, "matching", terms.sure);
    if (terms.possible.size > 0)
        append_member(output, "reporting", terms.possible);
    if (terms.fields.size > 0)
        append_member(output, "matching_fields", terms.fields);
}

static void end_line(struct explanation *explanation, const struct effect *effect)
{
    enum { FLUSH_BYTES = 64 * 1024 };
    GString *output = explanation->output;
    if (effect->reading != READING_ONLY) {
        g_string_append(output, ",\"ambiguous\":true");
        explanation->ambiguous_count++;
    }
    if (is_verbose) {
        append_member(output, "rule", text_from(rules_name(explanation->settings, effect->rule)));
        g_string_append_printf(output, ",\"second_delete_after_ms\":%" G_GINT64_FORMAT ",\"line\":%zu",
                               effect->second_delete_after_ms, explanation->line);
    }
    g_string_append(output, "}\n");
    if (output->len > FLUSH_BYTES)
        flush_output(explanation);
}

/* On one line, without comments. */
static void append_tidy_sql(GString *tidy, struct text sql)
{
    struct sql_statement statement = {0};
    const char *end = NULL; /* of the last token */
    for (sql_begin(&statement, sql); statement.kind != TOKEN_END; sql_advance(&statement)) {
        if (end && end < statement.token.data && end[-1] != '(' && !SQL_IS_AT_ANY(&statement, ")", ","))
            g_string_append_c(tidy, ' ');
        g_string_append_len(tidy, statement.token.data, (gssize)statement.token.size);
        end = statement.at;
    }
}

static void print_lookup(struct explanation *explanation, struct effect effect)
{
    struct lookup_terms terms;
    lookup_read_terms(effect.field, explanation->settings, &terms);
    g_autoptr(GString) sql = g_string_new(NULL), tidy = g_string_new(NULL);
    lookup_append_select(sql, &terms, &effect.key, 1);
    append_tidy_sql(tidy, sql_text(sql));
    append_member(g_string_append(explanation->output, "{\"action\":\"lookup\""), "sql", sql_text(tidy));
    if (is_verbose)
        append_member(explanation->output, "database", terms.database);
    effect.second_delete_after_ms = terms.rule->second_delete_after_ms;
    end_line(explanation, &effect);
}

static void print_effect(struct explanation *explanation, const struct effect *effect, const char *found_by)
{
    static const char *const openings[] = {
        [EFFECT_DELETE] = "{\"action\":\"delete\"",
        [EFFECT_DELETE_FIELD] = "{\"action\":\"delete_field\"",
        [EFFECT_SWEEP] = "{\"action\":\"sweep\"",
    };
    const struct effect *prefix = effect->kind == EFFECT_PREFIX ? effect : NULL;
    struct effect sweep = *effect;
    if (prefix) {
        sweep_describe_prefix(&sweep, &explanation->arena);
        effect = &sweep;
    }
    GString *output = g_string_append(explanation->output, openings[effect->kind]);
    if (prefix && prefix->rule != EFFECT_NO_RULE)
        append_member(output, "prefix", key_name_of(prefix->key).text);
    append_member(output, effect->kind == EFFECT_SWEEP ? "pattern" : "key", effect->key);
    struct text field =
        effect->kind == EFFECT_SWEEP ? sweep_terms_of(effect->field).hash_field : effect->field;
    if (effect->kind != EFFECT_DELETE && field.data)
        append_member(output, "field", field);
    if (effect->is_paced)
        g_string_append(output, ",\"paced\":true");
    if (found_by)
        append_member(output, "found_by", text_from(found_by));
    if (is_verbose && effect->kind == EFFECT_SWEEP)
        append_expressions(output, sweep_terms_of(effect->field));
    end_line(explanation, effect);
}

/* Returns whether more lines are wanted. */
static bool show_effect(void *context, const struct effect *effect, const char *found_by)
{
    struct explanation *explanation = context;
    if (effect->kind == EFFECT_LOOKUP)
        print_lookup(explanation, *effect);
    else
        print_effect(explanation, effect, found_by);
    return !explanation->write_errno;
}

static void ignore_wake(void *context)
{
    (void)context;
}

/* Only with --run does a message wait, for the types of its columns. */
static bool decode(struct explanation *explanation, struct decoder_message *message, struct error *error)
{
    enum { PATIENCE_MS = 30000, POLL_US = 5000 };
    struct message_facts facts;
    for (int64_t deadline_ms = 0;; g_usleep(POLL_US)) {
        arena_reset(&explanation->arena);
        message->now_ms = is_run ? clock_monotonic_ms() : 0;
        enum decode_result result = decoder_decode(explanation->decoder, message, &explanation->arena,
                                                   g_array_set_size(explanation->effects, 0), &facts, error);
        deadline_ms = deadline_ms ? deadline_ms : message->now_ms + PATIENCE_MS;
        if (result != DECODE_WAIT || message->now_ms > deadline_ms)
            return result == DECODE_DONE;
    }
}

static bool explain_message(struct explanation *explanation, const struct json_message *input,
                            struct error *error)
{
    struct decoder_message message = {.topic = text_from(topic ? topic : ""), .value = input->text};
    if (is_keyed) {
        const char *tab = memchr(input->text.data, '\t', input->text.size);
        message.key =
            (struct text){input->text.data, tab ? (size_t)(tab - input->text.data) : input->text.size};
        message.value =
            (struct text){message.key.data + message.key.size, input->text.size - message.key.size};
    }
    explanation->line = input->line;
    bool is_sound = decode(explanation, &message, error);
    for (size_t i = 0; i < explanation->effects->len; i++) {
        const struct effect *effect = &g_array_index(explanation->effects, struct effect, i);
        show_effect(explanation, effect, NULL);
        if (is_run)
            is_sound &= preview_run(&explanation->preview, effect, is_sound ? error : &(struct error){0});
    }
    return is_sound;
}

static enum exit_status explain_all(struct explanation *explanation)
{
    enum exit_status status = EXIT_OK;
    struct json_message message;
    struct error error;
    enum json_read read;
    json_reader_on_idle(explanation->reader, flush_output, explanation);
    while (!explanation->write_errno &&
           (read = json_reader_next(explanation->reader, &message, &error)) != JSON_READ_END) {
        if (read == JSON_READ_MESSAGE && explain_message(explanation, &message, &error))
            continue;
        flush_output(explanation);
        error_prepend(&error, "%s:%zu", json_reader_name(explanation->reader), message.line);
        status = command_fail(EXIT_FAILED, &error);
    }
    flush_output(explanation);
    if (explanation->ambiguous_count > 0 && !is_verbose)
        log_write(LOG_LEVEL_WARNING,
                  "%zu of these keys are ambiguous, because a column's type is unknown and its value can be "
                  "decoded in several ways; run with --verbose to see which column, then give its type under "
                  "the rule's `columns`",
                  explanation->ambiguous_count);
    if (!explanation->write_errno)
        return status;
    error_write(&error, "cannot write the output: %s", g_strerror(explanation->write_errno));
    return command_fail(EXIT_FAILED, &error);
}

static enum exit_status run(const struct invocation *invocation)
{
    struct error error;
    struct explanation explanation = {.settings = rule_settings_of(invocation->configuration)};
    if (!configuration_require(explanation.settings, "invalidate", "explain", &error))
        return command_fail(EXIT_USAGE, &error);
    if (invocation->argument_count > 1) {
        error_write(&error, "explain reads one file; to read several, join them with cat");
        return command_fail(EXIT_USAGE, &error);
    }
    AUTO_ARENA(arena);
    const struct protected_keys protected_keys = protected_keys_of(invocation->configuration, &arena);
    explanation.preview = (struct preview){.configuration = invocation->configuration,
                                           .protected_keys = &protected_keys,
                                           .show = show_effect,
                                           .context = &explanation};
    if (is_run && !preview_open(&explanation.preview, &arena, &error))
        return command_fail(EXIT_FAILED, &error);
    explanation.reader =
        json_reader_open(invocation->arguments[0], is_keyed ? JSON_SPLIT_LINES : JSON_SPLIT_VALUES, &error);
    if (!explanation.reader)
        return command_fail(EXIT_FAILED, &error);
    log_configure(is_verbose ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, LOG_FORMAT_PLAIN);
    explanation.decoder = decoder_new(explanation.settings, &protected_keys,
                                      is_run ? invocation->configuration->mysql : NULL, ignore_wake, NULL);
    explanation.effects = g_array_new(FALSE, FALSE, sizeof(struct effect));
    explanation.output = g_string_new("");

    enum exit_status status = explain_all(&explanation);

    g_string_free(explanation.output, TRUE);
    g_array_unref(explanation.effects);
    arena_free(&explanation.arena);
    decoder_free(explanation.decoder);
    json_reader_close(explanation.reader);
    return status;
}

static const GOptionEntry options[] = {
    {"topic", 't', 0, G_OPTION_ARG_FILENAME, &topic, "Read the messages as if they came from this topic",
     "T"},
    {"keyed", 0, 0, G_OPTION_ARG_NONE, &is_keyed, "Each line is a Kafka key, a tab and a value", NULL},
    {"verbose", 'v', 0, G_OPTION_ARG_NONE, &is_verbose,
     "Also show the rule, delay and input line of each delete", NULL},
    {"run", 0, 0, G_OPTION_ARG_NONE, &is_run,
     "Ask MySQL and Redis for the keys of lookups and prefixes. Nothing is deleted", NULL},
    {0},
};

COMMAND(explain_command) = {
    .name = "explain",
    .arguments = "[FILE]",
    .summary = "Print the keys that messages would delete; needs no server without --run",
    .options = options,
    .run = run};
