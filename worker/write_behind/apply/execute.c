#include "common/log.h"
#include "worker/write_behind/apply/render.h"
#include "worker/write_behind/apply/write_batch.h"

enum {
    SHORTEST_RUN = 4, /* fewer writes are faster one by one */
    SMALLEST_WINDOW = 16,
    LARGEST_WINDOW = 1 << 20,
};

static bool execute_run(struct write_batch *batch, struct write_run *run)
{
    struct sql_batch *sql_batch = &batch->sql_batch;
    sql_batch_clear(sql_batch);
    g_string_append(sql_batch->sql, "SAVEPOINT cachewarden_segment");
    sql_batch_end_statement(sql_batch);
    if (!rows_read(run, sql_batch, batch->error))
        return false;
    size_t rows = 0;
    for (const struct statement *statement = statement_packer_pack(run, merge_writes(run)); statement;
         statement = statement->next) {
        for (const struct step *step = statement->first; step; step = step->next)
            rows++;
        for (const struct step *step = statement->first; step;) {
            step = render_steps(sql_batch, step);
            if (!sql_batch_run_if_long(sql_batch, run->arena, batch->error))
                return false;
        }
    }
    if (!sql_batch_run(sql_batch, run->arena, batch->error))
        return false;
    batch->rows += rows;
    return true;
}

/* Whatever else went wrong, the same writes one by one will tell which of them it concerns. */
static bool undo_run(struct write_batch *batch, struct write_run *run, bool has_savepoint)
{
    if (mysql_failure_is_passing(batch->sql_batch.failure) || !has_savepoint) {
        if (run->tables && batch->sql_batch.failure == MYSQL_FAILURE_CONFLICT)
            error_prefix(batch->error, "writing %s%s", run->tables->table->name,
                         run->tables->next ? " and other tables" : "");
        return write_batch_fail(batch, batch->sql_batch.failure, 0);
    }
    log_debug("%zu writes failed together, and are tried in smaller groups: %s", run->count,
              batch->error->message);
    for (size_t i = 0; i < run->count; i++)
        write_reopen(&run->writes[i]);
    struct error unused;
    return mysql_connection_run(batch->sql_batch.connection, &unused,
                                "ROLLBACK TO SAVEPOINT cachewarden_segment") ||
           write_batch_fail(batch, MYSQL_FAILURE_CONFLICT, 0);
}

/* Moves `next` past the writes that got their outcome. */
static bool try_run(struct write_batch *batch, size_t *next, size_t count, size_t *window,
                    struct arena *arena)
{
    struct write_run run;
    arena_reset(arena);
    write_run_open(&run, batch->writes + *next, count, arena, batch->arena);
    size_t sent = batch->sql_batch.statements_sent;
    if (!execute_run(batch, &run)) {
        bool can_be_foreseen =
            batch->sql_batch.error_code == MYSQL_ERROR_DUPLICATE_ENTRY && write_run_expect_duplicates(&run);
        /* A long group makes a run longer than the window, which must shrink all the same. */
        *window = can_be_foreseen ? *window : MIN(*window, run.count) / 4;
        return undo_run(batch, &run,
                        batch->sql_batch.statements_sent > sent + 1 || batch->sql_batch.results->len > 0);
    }
    *next += run.count;
    if (run.count < count)
        *window = 2 * run.count;
    else if (count >= *window)
        *window = MIN(*window + *window / 4, LARGEST_WINDOW);
    return true;
}

/* The index that many writes on, or as many more as complete a group. */
static size_t advance(const struct write_batch *batch, size_t next, size_t count)
{
    next = MIN(next + count, batch->count);
    return next + batch->writes[next - 1].writes_after;
}

static size_t measure(const struct write_batch *batch, size_t next, size_t most)
{
    return write_run_measure(batch->writes + next, advance(batch, next, most) - next);
}

/* The end of the stretch in which no run would be worth its while. */
static size_t skip_short_runs(const struct write_batch *batch, size_t next)
{
    while (next < batch->count) {
        size_t count = measure(batch, next, SHORTEST_RUN);
        if (count >= SHORTEST_RUN)
            break;
        next = advance(batch, next, MAX(count, 1));
    }
    return next;
}

bool execute_writes(struct write_batch *batch, size_t *window)
{
    AUTO_ARENA(arena);
    bool succeeded = true;
    *window = *window > 0 ? *window : LARGEST_WINDOW;
    for (size_t next = 0; succeeded && next < batch->count;) {
        size_t end = skip_short_runs(batch, next);
        if (end == next) {
            size_t count = measure(batch, next, *window);
            succeeded = try_run(batch, &next, count, window, &arena);
            end = *window < SMALLEST_WINDOW ? advance(batch, next, (size_t)2 * SMALLEST_WINDOW) : next;
            *window = MAX(*window, SMALLEST_WINDOW);
        }
        succeeded = succeeded && one_by_one_apply(batch, next, end);
        next = end;
    }
    return succeeded;
}
