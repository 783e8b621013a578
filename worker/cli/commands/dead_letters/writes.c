#include "common/backoff.h"
#include "common/clock.h"
#include "worker/cli/commands/dead_letters/letter.h"
#include "worker/config/write_behind_settings.h"
#include "worker/database/worker_tables.h"
#include "worker/write_behind/apply/applier.h"

enum { MOST_PAGE_BYTES = 32 * 1024 * 1024, MOST_CONFLICTS = 10 };

enum field {
    FIELD_ID,
    FIELD_SOURCE,
    FIELD_POSITION,
    FIELD_TABLE,
    FIELD_REASON,
    FIELD_FAILED_MS,
    FIELD_MESSAGE_SIZE,
    FIELD_MESSAGE_TIME,
};

/* The chosen letters among some consecutive ones. They are handled in one transaction. */
struct letter_page {
    struct letter *letters;
    struct write_record *records;
    enum letter_fate *fates;
    size_t count;
};

struct table_walk {
    struct letter_job *job;
    struct mysql_connection *connection;
    struct applier *applier; /* for a retry */
    int64_t reached_id, last_id;
    struct arena arena; /* one page's */
    struct error *error;
};

static bool choose_page(struct table_walk *walk, struct letter_page *page)
{
    struct mysql_result rows;
    if (!mysql_connection_query(
            walk->connection, &rows, &walk->arena, walk->error,
            "SELECT id, source, position, table_name, reason, "
            "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', failed_at) DIV 1000, message_size, message_time_ms "
            "FROM cachewarden_dead_letters WHERE id > %d AND id <= %d ORDER BY id LIMIT %d",
            walk->reached_id, walk->last_id, (int64_t)walk->job->batch_size))
        return false;
    *page = (struct letter_page){ARENA_NEW(&walk->arena, struct letter, rows.row_count),
                                 ARENA_NEW(&walk->arena, struct write_record, rows.row_count),
                                 ARENA_NEW(&walk->arena, enum letter_fate, rows.row_count), 0};
    walk->reached_id = walk->last_id;
    for (size_t row = 0, bytes = 0; row < rows.row_count && bytes < MOST_PAGE_BYTES; row++) {
        struct letter letter = {
            .half = "write-behind",
            .id = mysql_result_string(&rows, row, FIELD_ID),
            .source = mysql_result_string(&rows, row, FIELD_SOURCE),
            .position = mysql_result_string(&rows, row, FIELD_POSITION),
            .table = mysql_result_string(&rows, row, FIELD_TABLE),
            .reason = mysql_result_string(&rows, row, FIELD_REASON),
            .failed_ms = mysql_result_integer(&rows, row, FIELD_FAILED_MS),
        };
        walk->reached_id = mysql_result_integer(&rows, row, FIELD_ID);
        if (!letter_job_choose(walk->job, &letter))
            continue;
        bytes += (size_t)mysql_result_integer(&rows, row, FIELD_MESSAGE_SIZE);
        page->records[page->count] =
            (struct write_record){letter.source, text_from(letter.position),
                                  mysql_result_integer(&rows, row, FIELD_MESSAGE_TIME), .message = {0}};
        page->letters[page->count++] = letter;
    }
    return true;
}

/* "0,17,18": the ids of the letters with that fate, after one that no letter has. */
static const char *list_ids(struct table_walk *walk, const struct letter_page *page, enum letter_fate fate)
{
    g_autoptr(GString) ids = g_string_new("0");
    for (size_t i = 0; i < page->count; i++) {
        if (page->fates[i] == fate)
            sql_append(ids, ",%s", page->letters[i].id);
    }
    return arena_copy(&walk->arena, sql_text(ids)).data;
}

/* Leaves out letters that another command has just removed. With the lock, no two can retry the same one. */
static bool read_messages(struct table_walk *walk, struct letter_page *page, bool locks)
{
    struct mysql_result rows;
    memset(page->fates, 0, page->count * sizeof *page->fates);
    if (!mysql_connection_query(
            walk->connection, &rows, &walk->arena, walk->error,
            "SELECT id, message, message_size > LENGTH(message) FROM cachewarden_dead_letters "
            "WHERE id IN (%s) ORDER BY id%s",
            list_ids(walk, page, FATE_LISTED), locks ? " FOR UPDATE" : ""))
        return false;
    size_t kept = 0;
    for (size_t i = 0; i < page->count && kept < rows.row_count; i++) {
        if (strcmp(page->letters[i].id, mysql_result_string(&rows, kept, 0)) != 0)
            continue;
        page->letters[kept] = page->letters[i];
        page->records[kept] = page->records[i];
        page->letters[kept].message = page->records[kept].message = mysql_result_text(&rows, kept, 1);
        page->letters[kept].is_cut = mysql_result_integer(&rows, kept, 2);
        kept++;
    }
    page->count = kept;
    return true;
}

/* A group may now fail at another of its writes. */
static bool note_failure(struct table_walk *walk, struct letter *letter, const struct retry_result *result)
{
    if (letter->is_cut)
        return true;
    letter->reason = arena_adopt(&walk->arena, g_utf8_make_valid(result->reason, -1), g_free);
    letter->table = arena_adopt(&walk->arena, g_utf8_make_valid(result->table, -1), g_free);
    return mysql_connection_run(
        walk->connection, walk->error,
        "UPDATE cachewarden_dead_letters SET reason = %t, table_name = %t WHERE id = %s", letter->reason,
        letter->table, letter->id);
}

static bool retry_page(struct table_walk *walk, struct letter_page *page)
{
    struct retry_result *results = ARENA_NEW(&walk->arena, struct retry_result, page->count);
    if (applier_retry(walk->applier, walk->connection, page->records, page->count, clock_wall_ms(),
                      walk->job->is_forced, results, walk->error)
            .status != APPLY_DONE)
        return false;
    for (size_t i = 0; i < page->count; i++) {
        page->fates[i] = results[i].outcome == RETRY_LANDED    ? FATE_RETRIED
                         : results[i].outcome == RETRY_REFUSED ? FATE_FAILED
                                                               : FATE_NEEDS_FORCE;
        if (page->fates[i] == FATE_FAILED && !note_failure(walk, &page->letters[i], &results[i]))
            return false;
    }
    return true;
}

/* A letter is removed in the transaction that applies it, so it lands once. A dry run rolls that back. */
static bool change_page(struct table_walk *walk, struct letter_page *page)
{
    bool is_retry = walk->job->action == LETTER_RETRY;
    if (!mysql_connection_run(walk->connection, walk->error, MYSQL_SQL_BEGIN) ||
        !read_messages(walk, page, true) || (is_retry && !retry_page(walk, page)))
        return false;
    for (size_t i = 0; !is_retry && i < page->count; i++)
        page->fates[i] = FATE_DROPPED;
    return mysql_connection_run(walk->connection, walk->error,
                                "DELETE FROM cachewarden_dead_letters WHERE id IN (%s); %s",
                                list_ids(walk, page, is_retry ? FATE_RETRIED : FATE_DROPPED),
                                walk->job->is_dry_run ? MYSQL_SQL_ROLLBACK : MYSQL_SQL_COMMIT);
}

static bool change_page_despite_conflicts(struct table_walk *walk, struct letter_page *page)
{
    struct backoff backoff = {0};
    for (int conflicts = 0; !change_page(walk, page); g_usleep((gulong)backoff_next_ms(&backoff) * 1000)) {
        struct error unused;
        if (mysql_connection_failure(walk->connection) != MYSQL_FAILURE_CONFLICT ||
            conflicts++ == MOST_CONFLICTS ||
            !mysql_connection_run(walk->connection, &unused, MYSQL_SQL_ROLLBACK))
            return false;
    }
    return true;
}

static bool process_page(struct table_walk *walk)
{
    struct letter_page page;
    arena_reset(&walk->arena);
    if (!choose_page(walk, &page))
        return false;
    if (page.count > 0 && !(walk->job->action == LETTER_LIST ? read_messages(walk, &page, false)
                                                             : change_page_despite_conflicts(walk, &page)))
        return false;
    for (size_t i = 0; i < page.count; i++)
        letter_job_report(walk->job, &page.letters[i], page.fates[i]);
    return true;
}

static bool process_pages(struct table_walk *walk)
{
    struct mysql_result last;
    mysql_connection_set_role(walk->connection,
                              walk->job->action == LETTER_LIST ? MYSQL_ROLE_ANY : MYSQL_ROLE_PRIMARY);
    if (!mysql_connection_open(walk->connection, walk->error))
        return false;
    if (!mysql_connection_query(walk->connection, &last, &walk->arena, walk->error,
                                "SELECT MAX(id) FROM cachewarden_dead_letters"))
        return mysql_connection_failure(walk->connection) == MYSQL_FAILURE_MISSING; /* it has never run */
    walk->last_id = mysql_result_integer(&last, 0, 0);
    if (!worker_tables_check_version(walk->connection, walk->error))
        return false;
    while (walk->reached_id < walk->last_id && !letter_job_is_full(walk->job)) {
        if (!process_page(walk))
            return false;
    }
    return true;
}

bool write_letters_process(struct letter_job *job, struct error *error)
{
    const struct mysql_settings *mysql = job->configuration->mysql;
    const struct write_behind_settings *settings = write_behind_settings_of(job->configuration);
    struct table_walk walk = {.job = job,
                              .connection = mysql_connection_new(mysql),
                              .applier = applier_new(&settings->apply, mysql),
                              .error = error};
    bool succeeded = process_pages(&walk);
    applier_free(walk.applier);
    mysql_connection_free(walk.connection);
    arena_free(&walk.arena);
    return succeeded;
}
