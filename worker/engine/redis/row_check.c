#include "worker/engine/redis/row_check.h"

#include <stdatomic.h>

#include "common/background.h"
#include "common/backoff.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/problems.h"
#include "common/thread.h"
#include "worker/rules/sparing.h"

enum {
    KEYS_PER_QUERY = 100,
    QUERY_BYTES = 256 * 1024,
    LOCK_WAIT_SECONDS = 2,
    GIVE_WAY_AFTER_MS = 2000,
    LONGEST_SILENCE_MS = 3000, /* a statement gets three quarters of it, which outlasts the wait for a lock */
};

#define WAITING "a sweep waits to ask MySQL which rows are still there: "

struct row_checker {
    struct event_base *base;
    const struct configuration *configuration;
    struct mysql_settings settings;
    struct mysql_connection *connection;
    GMutex turn;
    atomic_bool is_stopping, is_waiting, may_give_way, has_given_way;
    _Atomic int64_t failing_since_ms; /* or 0 */
    struct error failure;             /* the last; the loop may read it while `has_given_way` */
    bool has_logged_refusal;
};

struct found_key {
    const struct sweep_share *share;
    struct text key, field;
    bool is_spared;
};

struct row_check {
    struct row_checker *checker;
    GArray *found;
    struct arena arena;
    struct background_job *job;
    void (*done)(void *context);
    void *context;
};

struct row_checker *row_checker_new(struct event_base *base, const struct configuration *configuration)
{
    struct row_checker *checker = g_new(struct row_checker, 1);
    *checker =
        (struct row_checker){base, configuration_hold(configuration), .settings = *configuration->mysql};
    checker->settings.connect_timeout_ms = MIN(checker->settings.connect_timeout_ms, LONGEST_SILENCE_MS);
    checker->settings.timeout_ms = MIN(checker->settings.timeout_ms, LONGEST_SILENCE_MS);
    checker->connection = mysql_connection_new(&checker->settings);
    mysql_connection_set_role(checker->connection, MYSQL_ROLE_PRIMARY_PREFERRED);
    g_mutex_init(&checker->turn);
    return checker;
}

void row_checker_stop(struct row_checker *checker)
{
    if (!checker)
        return;
    checker->is_stopping = true;
    mysql_connection_interrupt(checker->connection);
}

void row_checker_free(struct row_checker *checker)
{
    if (!checker)
        return;
    mysql_connection_free(checker->connection);
    configuration_release(checker->configuration);
    g_mutex_clear(&checker->turn);
    g_free(checker);
}

bool row_checker_is_waiting(const struct row_checker *checker)
{
    return checker && checker->is_waiting;
}

static void check_patience(const struct row_checker *checker)
{
    if (clock_monotonic_ms() - checker->failing_since_ms >= problem_patience_ms())
        problem_raise("sweep_waiting", "invalidate", "invalidate: " WAITING "%s", checker->failure.message);
}

void row_checker_watch(struct row_checker *checker)
{
    if (checker && checker->has_given_way)
        check_patience(checker);
}

void row_checker_end_waiting(struct row_checker *checker)
{
    if (!checker)
        return;
    checker->failing_since_ms = 0;
    if (atomic_exchange(&checker->is_waiting, false))
        problem_clear("sweep_waiting", NULL);
}

void row_checker_allow_giving_way(struct row_checker *checker)
{
    if (checker)
        checker->may_give_way = true;
}

bool row_checker_end_pass(struct row_checker *checker)
{
    if (!checker)
        return false;
    checker->may_give_way = false;
    return atomic_exchange(&checker->has_given_way, false);
}

struct row_check *row_check_new(struct row_checker *checker)
{
    struct row_check *check = g_new(struct row_check, 1);
    *check = (struct row_check){checker, .found = g_array_new(false, false, sizeof(struct found_key))};
    return check;
}

void row_check_free(struct row_check *check)
{
    background_join(check->job);
    g_array_unref(check->found);
    arena_free(&check->arena);
    g_free(check);
}

void row_check_add(struct row_check *check, const struct sweep_share *share, struct text key,
                   struct text field)
{
    struct found_key found = {share, arena_copy(&check->arena, key),
                              .field = field.data ? arena_copy(&check->arena, field) : field};
    g_array_append_val(check->found, found);
}

static void capture(const GRegex *regex, struct text text, GArray *groups)
{
    g_autoptr(GMatchInfo) match = NULL;
    if (!regex || !g_regex_match_full(regex, text.data, (gssize)text.size, 0, 0, &match, NULL))
        return;
    for (int i = 1, start, end; g_match_info_fetch_pos(match, i, &start, &end) && start >= 0; i++) {
        struct text group = {text.data + start, (size_t)(end - start)};
        g_array_append_val(groups, group);
    }
}

static void append_question(GString *sql, const struct found_key *found)
{
    g_autoptr(GArray) groups = g_array_new(false, false, sizeof(struct text));
    capture(found->share->keys, found->key, groups);
    capture(found->share->fields, found->field, groups);
    g_string_append(sql, sql->len > 0 ? ", " : "SELECT ");
    sparing_append_question(sql, found->share->sparing, (const struct text *)groups->data, groups->len);
    g_string_append(sql, " AS spared");
}

static void note_failure(struct row_checker *checker, int64_t asked_ms, const struct error *error)
{
    bool is_first = checker->failing_since_ms == 0;
    if (is_first)
        checker->failing_since_ms = asked_ms;
    int64_t waited_ms = clock_monotonic_ms() - checker->failing_since_ms;
    if (is_first && waited_ms < GIVE_WAY_AFTER_MS) /* an idle connection may only have been closed */
        return;
    checker->failure = *error;
    if (mysql_connection_failure(checker->connection) == MYSQL_FAILURE_CONFLICT)
        error_prepend(&checker->failure, "a table to which a foreign key cascades is locked");
    if (!atomic_exchange(&checker->is_waiting, true))
        log_warning("invalidate: " WAITING "%s", checker->failure.message);
    check_patience(checker);
    checker->has_given_way = checker->may_give_way && waited_ms >= GIVE_WAY_AFTER_MS;
}

/* False if MySQL refuses the question itself, as for a table that is gone, or takes too long over it. Nothing
 * is spared then. */
static bool ask(struct row_checker *checker, const char *sql, struct mysql_result *answer,
                struct arena *arena)
{
    struct mysql_connection *connection = checker->connection;
    struct error error;
    for (struct backoff backoff = {0}; !checker->is_stopping && !checker->has_given_way;
         thread_pause(&checker->is_stopping, backoff_next_ms(&backoff))) {
        int64_t asked_ms = clock_monotonic_ms();
        bool is_open = mysql_connection_open_for_reading(connection, LOCK_WAIT_SECONDS, &error);
        bool is_answered = is_open && mysql_connection_query(connection, answer, arena, &error, "%s", sql);
        if (is_answered || (is_open && !mysql_failure_is_passing(mysql_connection_failure(connection)))) {
            if (!is_answered && !checker->has_logged_refusal)
                log_warning("invalidate: a sweep can't spare the keys of rows that are still there: %s",
                            error.message);
            checker->has_logged_refusal |= !is_answered;
            row_checker_end_waiting(checker);
            return is_answered;
        }
        if (!checker->is_stopping)
            note_failure(checker, asked_ms, &error);
    }
    return false;
}

static void ask_about_all(void *context)
{
    struct row_check *check = context;
    struct found_key *found = (struct found_key *)check->found->data;
    MUTEX_HOLD(&check->checker->turn);
    for (size_t first = 0, end = 0; first < check->found->len; first = end) {
        AUTO_ARENA(arena);
        g_autoptr(GString) sql = g_string_new(NULL);
        while (end < check->found->len && end - first < KEYS_PER_QUERY && sql->len < QUERY_BYTES)
            append_question(sql, &found[end++]);
        struct mysql_result answer;
        int64_t asked_ms = clock_monotonic_ms();
        bool is_answered = ask(check->checker, sql->str, &answer, &arena) && answer.row_count == 1;
        for (size_t i = first; i < end; i++)
            found[i].is_spared = is_answered ? mysql_result_integer(&answer, 0, i - first) != 0
                                             : check->checker->has_given_way;
        /* However many keys there are, MySQL works for at most half of the time. */
        thread_pause(&check->checker->is_stopping, MIN(clock_monotonic_ms() - asked_ms, 1000));
    }
}

static void on_answered(void *context)
{
    struct row_check *check = context;
    check->job = NULL;
    check->done(check->context);
}

void row_check_start(struct row_check *check, void (*done)(void *context), void *context)
{
    check->done = done;
    check->context = context;
    check->job = background_start(check->checker->base, ask_about_all, on_answered, check);
}

void row_check_visit_stale(const struct row_check *check,
                           void (*visit)(void *context, const struct sweep_share *share, struct text key,
                                         struct text field),
                           void *context)
{
    for (unsigned i = 0; i < check->found->len; i++) {
        const struct found_key *found = &g_array_index(check->found, struct found_key, i);
        if (!found->is_spared)
            visit(context, found->share, found->key, found->field);
    }
}
