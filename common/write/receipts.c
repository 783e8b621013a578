#include "common/write/receipts.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/embed.h"
#include "common/redis/lease.h"

EMBED_TEXT(receipts_sql, "client/scripts/receipts.sql");

enum { SHORTEST_PAUSE_MS = 5, LONGEST_PAUSE_MS = 100, PAUSE_PER_QUERY_TIME = 4 };

static int compare_numbers(const void *left, const void *right, void *context G_GNUC_UNUSED)
{
    return (left > right) - (left < right);
}

void receipts_add_row(struct receipts *receipts, const char *name, const char *value)
{
    int64_t number = g_ascii_strtoll(value, NULL, 10);
    if (g_str_equal(name, "autocommit"))
        receipts->is_autocommit = number == 1;
    else if (g_str_equal(name, "last_letter"))
        receipts->last_letter = number;
    else if (g_str_equal(name, "landed"))
        receipts->landed = (size_t)number;
    else
        g_tree_insert(receipts->reasons, GSIZE_TO_POINTER(g_ascii_strtoull(name, NULL, 10)), g_strdup(value));
}

static bool read_outcomes(struct receipts *receipts, struct error *error)
{
    char last_letter[24];
    g_snprintf(last_letter, sizeof last_letter, "%" PRId64, receipts->last_letter_before);
    g_autoptr(GString) sql = g_string_new(receipts_sql);
    g_string_replace(sql, "{prefix}", receipts->prefix, 0);
    g_string_replace(sql, "{last_letter}", last_letter, 0);
    struct receipts answer = *receipts;
    answer.reasons = g_tree_new_full(compare_numbers, NULL, NULL, g_free);
    bool is_read = receipts->query(receipts->context, sql->str, &answer, error);
    receipts_clear(is_read ? receipts : &answer);
    if (is_read)
        *receipts = answer;
    return is_read;
}

bool receipts_open(struct receipts *receipts, receipts_query *query, void *context, struct error *error)
{
    *receipts = (struct receipts){.query = query, .context = context, .last_letter_before = INT64_MAX};
    g_strlcpy(receipts->prefix, lease_token_new().digits, sizeof receipts->prefix);
    if (!read_outcomes(receipts, error))
        return error_prefix(error, "nothing was sent, since the worker's tables cannot be read");
    receipts->last_letter_before = receipts->last_letter;
    return receipts->is_autocommit ||
           error_set(error, "nothing was sent: wait with autocommit on and no BEGIN, since a transaction may "
                            "never see the write");
}

void receipts_clear(struct receipts *receipts)
{
    g_clear_pointer(&receipts->reasons, g_tree_unref);
}

/* It goes first, where the statement looks for it in a dead letter. */
struct text receipts_attach(const struct receipts *receipts, uint32_t number, struct text message,
                            const struct write_message *parsed, struct arena *arena, struct error *error)
{
    /* Even a null one: the worker refuses a member that is given twice. */
    if (datum_member(parsed->root, "receipt")) {
        error_write(error, "leave out \"receipt\", since waiting gives the message one");
        return (struct text){0};
    }
    message = text_trim(message);
    return text_from(arena_format(arena, "{\"receipt\":\"%s%08" PRIx32 "\",%.*s", receipts->prefix, number,
                                  (int)message.size - 1, message.data + 1));
}

bool receipts_wait(struct receipts *receipts, size_t count, int64_t timeout_ms, struct error *error)
{
    int64_t start_ms = clock_monotonic_ms();
    for (int64_t pause_ms = SHORTEST_PAUSE_MS;; pause_ms = MIN(2 * pause_ms, LONGEST_PAUSE_MS)) {
        int64_t asked_ms = clock_monotonic_ms();
        bool is_read = read_outcomes(receipts, error);
        size_t known = receipts->landed + (size_t)g_tree_nnodes(receipts->reasons);
        if (known >= count)
            return true;
        int64_t now_ms = clock_monotonic_ms(), left_ms = timeout_ms - (now_ms - start_ms);
        if (left_ms <= 0) {
            if (is_read)
                error_write(error, "they may still land");
            return error_prefix(error, "the outcome of %zu of %zu message(s) is unknown after %g s",
                                count - known, count, (double)timeout_ms / 1000);
        }
        /* Many receipts take longer to count, and MySQL has the writes to do. */
        g_usleep((gulong)MIN(left_ms, MAX(pause_ms, PAUSE_PER_QUERY_TIME * (now_ms - asked_ms))) * 1000);
    }
}
