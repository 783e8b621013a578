#include "worker/cli/commands/dead_letters/letter.h"

#include <stdio.h>

#include "common/json/json.h"
#include "common/json/output.h"

enum { MOST_SHOWN_BYTES = 2000 };

static const char *const fate_names[][FATE_COUNT] = {
    {"", "retried", "dropped", "failed", "needs --force"},
    {"", "would retry", "would drop", "would fail", "needs --force"},
};

bool letter_job_is_full(const struct letter_job *job)
{
    return job->filter.limit > 0 && job->chosen >= job->filter.limit;
}

static bool source_matches(const char *pattern, const char *source)
{
    /* "cache.write" also stands for kafka:cache.write:3 and stream:cache.write. */
    g_autofree char *topic = g_strdup_printf("kafka:%s:*", pattern);
    g_autofree char *stream = g_strdup_printf("stream:%s", pattern);
    return g_pattern_match_simple(pattern, source) || g_pattern_match_simple(topic, source) ||
           g_pattern_match_simple(stream, source);
}

static bool table_matches(const char *pattern, const char *table)
{
    const char *dot = strchr(table, '.');
    return *table && g_pattern_match_simple(pattern, dot && !strchr(pattern, '.') ? dot + 1 : table);
}

bool letter_job_choose(struct letter_job *job, const struct letter *letter)
{
    const struct letter_filter *filter = &job->filter;
    bool passes = !letter_job_is_full(job) &&
                  (!filter->source || source_matches(filter->source, letter->source)) &&
                  (!filter->table || table_matches(filter->table, letter->table)) &&
                  (!filter->reason || strcasestr(letter->reason, filter->reason)) &&
                  letter->failed_ms >= filter->since_ms && letter->failed_ms < filter->before_ms &&
                  (!filter->ids || g_hash_table_remove(filter->ids, letter->id));
    job->chosen += passes;
    return passes;
}

static char *format_time(int64_t wall_ms)
{
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(wall_ms / 1000);
    return time ? g_date_time_format_iso8601(time) : g_strdup("");
}

static void print_json(const struct letter *letter, const char *time, const char *fate)
{
    cJSON *object = cJSON_CreateObject();
    json_add_string(object, "half", letter->half);
    json_add_string(object, "id", letter->id);
    if (*fate)
        json_add_string(object, "result", fate);
    json_add_string(object, "failed_at", time);
    json_add_string(object, "source", letter->source);
    json_add_string(object, "position", letter->position);
    if (*letter->table)
        json_add_string(object, "table", letter->table);
    json_add_string(object, "reason", letter->reason);
    if (letter->key.data)
        json_add_bytes(object, "key", letter->key);
    json_add_bytes(object, "message", letter->message.data ? letter->message : TEXT(""));
    if (letter->is_cut)
        cJSON_AddTrueToObject(object, "truncated");
    json_print_line(object);
}

/* A producer's bytes must not reach the terminal as control codes. */
static void print_line(const char *label, struct text text)
{
    fputs(label, stdout);
    size_t shown = 0;
    while (shown < MIN(text.size, MOST_SHOWN_BYTES)) {
        const char *next = text.data + shown;
        gunichar character = g_utf8_get_char_validated(next, (gssize)(text.size - shown));
        if (g_unichar_validate(character) && !g_unichar_iscntrl(character)) {
            size_t size = (size_t)(g_utf8_next_char(next) - next);
            fwrite(next, 1, size, stdout);
            shown += size;
        } else {
            printf("\\x%02x", (unsigned char)text.data[shown++]);
        }
    }
    if (shown < text.size)
        printf("... (%zu more bytes; --json shows them all)", text.size - shown);
    putchar('\n');
}

/* Descriptions of a change event's columns would leave no room for its row. */
static void print_message(struct text message)
{
    struct error unused;
    struct json_parser *parser = json_parser_new();
    const struct datum *root = json_parse(parser, message, &unused);
    g_autoptr(GString) shown = g_string_new_len(message.data, (gssize)message.size);
    DATUM_FOR_EACH (member, root) {
        bool is_types = text_is(member->name, "schema") || text_is(member->name, "mysqlType") ||
                        text_is(member->name, "sqlType");
        const char *at = is_types && member->kind == DATUM_OBJECT
                             ? memmem(shown->str, shown->len, member->text.data, member->text.size)
                             : NULL;
        if (at)
            g_string_insert(g_string_erase(shown, at - shown->str, (gssize)member->text.size),
                            at - shown->str, "{...}");
    }
    json_parser_free(parser);
    print_line("    message: ", (struct text){shown->str, shown->len});
}

void letter_job_report(struct letter_job *job, const struct letter *letter, enum letter_fate fate)
{
    const char *fate_name = fate_names[job->is_dry_run][fate];
    g_autofree char *time = format_time(letter->failed_ms);
    job->fates[fate]++;
    if (job->prints_json) {
        print_json(letter, time, fate_name);
        return;
    }
    g_autofree char *heading =
        g_strdup_printf("%s%s%s  %s  %s  %s at %s", fate_name, *fate_name ? ": " : "", letter->id,
                        letter->half, time, letter->source, letter->position);
    print_line("", text_from(heading));
    if (fate == FATE_RETRIED)
        return;
    print_line("    reason:  ", text_from(letter->reason));
    if (letter->summary.data)
        print_line("    message: ", letter->summary);
    else
        print_message(letter->message);
}
