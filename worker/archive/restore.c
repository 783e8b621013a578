#include "worker/archive/restore.h"

#include "common/clock.h"
#include "common/redis/batch.h"
#include "worker/archive/table.h"
#include "worker/config/invalidate_settings.h"
#include "worker/config/write_behind_settings.h"
#include "worker/rules/java_number.h"
#include "worker/rules/prefix.h"
#include "worker/rules/protected_keys.h"
#include "worker/rules/rule.h"
#include "worker/session/key_scan.h"

enum { PAGE_ROWS = 500, PAGE_BYTES = 4 * 1024 * 1024 };
enum { ROW_KEY, ROW_FORMAT, ROW_TYPE, ROW_CONTENT, ROW_EXPIRY };

struct restore {
    struct session *session;
    struct restoring *restoring;
    struct protected_keys protected_keys;
    GPtrArray *invalidated; /* of GPatternSpec */
    GArray *finished;       /* of struct text: the keys whose rows can go */
    struct redis_batch redis_batch;
    struct arena arena;
};

static void append_part(GString *pattern, const struct rule *rule, const struct template_part *part)
{
    const struct filter *form = template_part_form(part);
    if (part->kind == PART_LITERAL)
        g_string_append_len(pattern, part->text.data, (gssize)part->text.size);
    else if (form && form->java_number && !rule->null_as)
        g_string_append_printf(pattern, "*java.lang.%s*", form->java_number->class_name);
    else
        g_string_append_c(pattern, '*');
}

/* A pattern may match more keys than its template can give, which errs on the safe side. */
static void list_invalidated(const struct rule_settings *settings, GPtrArray *patterns)
{
    for (size_t i = 0; settings && i < settings->rules.count; i++) {
        const struct rule *rule = rules_at(settings, i);
        for (const struct rule_target *target = rule->targets; target < rule->targets + rule->target_count;
             target++) {
            g_autoptr(GString) pattern = g_string_new(NULL);
            for (size_t part = 0; part < target->key.part_count; part++)
                append_part(pattern, rule, &target->key.parts[part]);
            if (rule->copies > 1 || target->kind == TARGET_PREFIX)
                g_string_append_c(pattern, '*');
            if (target->kind != TARGET_TAG)
                g_ptr_array_add(patterns, g_pattern_spec_new(pattern->str));
        }
    }
}

static bool is_invalidated(const struct restore *restore, struct text key)
{
    key = key_name_of(key).text;
    g_autofree char *name = g_utf8_make_valid(key.data, (gssize)key.size);
    for (size_t i = 0; i < restore->invalidated->len; i++) {
        if (g_pattern_spec_match_string(restore->invalidated->pdata[i], name))
            return true;
    }
    return false;
}

static void plan_write(struct restore *restore, const struct mysql_result *rows, size_t row, int64_t left_ms)
{
    struct redis_batch *redis_batch = &restore->redis_batch;
    struct text key = mysql_result_text(rows, row, ROW_KEY),
                content = mysql_result_text(rows, row, ROW_CONTENT);
    struct text left = redis_batch_number(redis_batch, left_ms);
    if (restore->restoring->dry_run)
        redis_batch_add(redis_batch, key, REDIS_COMMAND(TEXT("EXISTS"), key));
    else if (!text_is(mysql_result_text(rows, row, ROW_TYPE), "string"))
        redis_batch_add(redis_batch, key, REDIS_COMMAND(TEXT("RESTORE"), key, left, content));
    else if (left_ms > 0)
        redis_batch_add(redis_batch, key,
                        REDIS_COMMAND(TEXT("SET"), key, content, TEXT("NX"), TEXT("PX"), left));
    else
        redis_batch_add(redis_batch, key, REDIS_COMMAND(TEXT("SET"), key, content, TEXT("NX")));
}

static bool plan_row(struct restore *restore, const struct mysql_result *rows, size_t row,
                     struct error *error)
{
    struct restoring *restoring = restore->restoring;
    struct text key = mysql_result_text(rows, row, ROW_KEY);
    if (mysql_result_integer(rows, row, ROW_FORMAT) != ARCHIVE_FORMAT)
        return error_set(error, "%s was archived by a later release; upgrade cachewarden",
                         key_printable(key, &restore->arena));
    int64_t expires_at_ms = mysql_result_integer(rows, row, ROW_EXPIRY), now_ms = clock_wall_ms();
    restoring->found++;
    if (expires_at_ms > 0 && expires_at_ms <= now_ms) {
        restoring->expired++;
        g_array_append_val(restore->finished, key);
    } else if (protected_keys_role(&restore->protected_keys, key) != KEY_OF_APPLICATION) {
        restoring->reserved++;
    } else if (!restoring->takes_invalidated && is_invalidated(restore, key)) {
        restoring->invalidated++;
    } else {
        plan_write(restore, rows, row, expires_at_ms > 0 ? expires_at_ms - now_ms : 0);
    }
    return true;
}

static bool count_writes(struct restore *restore, struct error *error)
{
    bool is_sound = redis_batch_send(&restore->redis_batch, restore->session->redis, error);
    for (size_t i = 0; i < redis_batch_size(&restore->redis_batch); i++) {
        const struct redis_call *call = &g_array_index(restore->redis_batch.calls, struct redis_call, i);
        if (!call->reply)
            continue;
        if (call->reply->type == REDIS_REPLY_NIL || redis_batch_integer(&restore->redis_batch, i, 0) == 1 ||
            text_starts_with(redis_reply_text(call->reply), TEXT("BUSYKEY"))) {
            restore->restoring->existing++;
        } else if (call->reply->type == REDIS_REPLY_ERROR) {
            is_sound = error_set(error, "cannot restore %s: %s", key_printable(call->key, &restore->arena),
                                 call->reply->str);
        } else {
            restore->restoring->restored++;
            g_array_append_vals(restore->finished, &call->key, 1);
        }
    }
    return is_sound;
}

static bool restore_rows(struct restore *restore, const struct mysql_result *rows, struct error *error)
{
    redis_batch_reset(&restore->redis_batch);
    g_array_set_size(restore->finished, 0);
    for (size_t row = 0; row < rows->row_count; row++) {
        if (!plan_row(restore, rows, row, error))
            return false;
    }
    progress_add(restore->session->progress, (int64_t)rows->row_count);
    bool is_written = count_writes(restore, error);
    bool keeps_rows = restore->restoring->dry_run || restore->restoring->keeps_rows;
    return (keeps_rows || archive_table_delete(restore->session, restore->finished, error)) && is_written;
}

/* Reads the sizes first, so that a page of big values fits in memory. `after` then moves to its last key. */
static bool read_page(struct restore *restore, const char *range, GString *after, struct mysql_result *rows,
                      struct error *error)
{
    struct session *session = restore->session;
    int64_t most_rows = pacer_piece(&restore->restoring->pacer, PAGE_ROWS);
    if (!mysql_connection_query(session->mysql, rows, &restore->arena, error,
                                "SELECT redis_key, LENGTH(content) FROM cachewarden_archive WHERE %s AND "
                                "redis_key > %b ORDER BY redis_key LIMIT %d",
                                range, sql_text(after), most_rows))
        return false;
    size_t count = 0;
    for (int64_t bytes = 0; count < rows->row_count && bytes < PAGE_BYTES; count++)
        bytes += mysql_result_integer(rows, count, 1);
    if (count == 0)
        return true;
    struct text first = mysql_result_text(rows, 0, 0), last = mysql_result_text(rows, count - 1, 0);
    g_string_append_len(g_string_truncate(after, 0), last.data, (gssize)last.size);
    return session_pace(session, &restore->restoring->pacer, (int64_t)count, error) &&
           mysql_connection_query(session->mysql, rows, &restore->arena, error,
                                  "SELECT redis_key, format_version, redis_type, content, expires_at_ms FROM "
                                  "cachewarden_archive WHERE %s AND redis_key BETWEEN %b AND %b",
                                  range, first, last);
}

static void describe_range(GString *range, int database, struct text name, bool is_prefix)
{
    g_autoptr(GString) highest = g_string_new_len(name.data, (gssize)name.size);
    while (is_prefix && highest->len < ARCHIVE_LONGEST_KEY)
        g_string_append_c(highest, '\xff');
    sql_append(range, "redis_database = %d AND redis_key BETWEEN %b AND %b", (int64_t)database, name,
               sql_text(highest));
}

bool archive_restore(struct session *session, struct restoring *restoring, struct text name, bool is_prefix,
                     struct error *error)
{
    g_autoptr(GPtrArray) invalidated = g_ptr_array_new_with_free_func((GDestroyNotify)g_pattern_spec_free);
    g_autoptr(GArray) finished = g_array_new(false, false, sizeof(struct text));
    g_autoptr(GString) range = g_string_new(NULL);
    g_autoptr(GString) after = g_string_new(NULL);
    AUTO_ARENA(arena);
    struct restore restore = {.session = session,
                              .restoring = restoring,
                              .invalidated = invalidated,
                              .finished = finished,
                              .protected_keys = protected_keys_of(session->configuration, &arena)};
    list_invalidated(rule_settings_of(session->configuration), invalidated);
    describe_range(range, session->configuration->redis->database, name, is_prefix);
    struct mysql_result rows;
    bool is_sound;
    do {
        arena_reset(&restore.arena);
        is_sound =
            read_page(&restore, range->str, after, &rows, error) && restore_rows(&restore, &rows, error);
    } while (is_sound && rows.row_count > 0);
    redis_batch_free(&restore.redis_batch);
    arena_free(&restore.arena);
    return is_sound;
}
