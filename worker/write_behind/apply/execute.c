#include "worker/write_behind/apply/execute.h"

#include "common/log.h"
#include "worker/write_behind/apply/one_by_one.h"
#include "worker/write_behind/apply/render.h"
#include "worker/write_behind/apply/rows.h"

enum {
    SHORTEST_SEGMENT = 4, /* fewer writes are faster one by one */
    SMALLEST_WINDOW = 16,
    LARGEST_WINDOW = 1 << 20,
};

static bool run_segment(struct batch *batch, struct segment *segment)
{
    struct script *script = &batch->script;
    script_clear(script);
    g_string_append(script->sql, "SAVEPOINT cachewarden_segment");
    script_end_statement(script);
    if (!rows_read(segment, script, batch->error))
        return false;
    size_t rows = 0;
    for (const struct statement *statement = schedule_steps(segment, merge_writes(segment)); statement;
         statement = statement->next) {
        for (const struct step *step = statement->first; step; step = step->next)
            rows++;
        for (const struct step *step = statement->first; step;) {
            step = render_steps(script, step);
            if (!script_run_if_long(script, segment->arena, batch->error))
                return false;
        }
    }
    if (!script_run(script, segment->arena, batch->error))
        return false;
    batch->rows += rows;
    return true;
}

/* Whatever else went wrong, the same writes one by one will tell which of them it concerns. */
static bool undo_segment(struct batch *batch, struct segment *segment, bool has_savepoint)
{
    if (mysql_failure_is_passing(batch->script.failure) || !has_savepoint) {
        if (segment->tables && batch->script.failure == MYSQL_FAILURE_CONFLICT)
            error_prefix(batch->error, "writing %s%s", segment->tables->table->name,
                         segment->tables->next ? " and other tables" : "");
        return batch_fail(batch, batch->script.failure, 0);
    }
    log_debug("%zu writes failed together, and are tried in smaller groups: %s", segment->count,
              batch->error->message);
    for (size_t i = 0; i < segment->count; i++)
        write_reopen(&segment->writes[i]);
    struct error unused;
    return mysql_connection_run(batch->script.connection, &unused,
                                "ROLLBACK TO SAVEPOINT cachewarden_segment") ||
           batch_fail(batch, MYSQL_FAILURE_CONFLICT, 0);
}

/* Moves `next` past the writes that got their outcome. */
static bool try_segment(struct batch *batch, size_t *next, size_t count, size_t *window, struct arena *arena)
{
    struct segment segment;
    arena_reset(arena);
    segment_open(&segment, batch->writes + *next, count, arena, batch->arena);
    size_t sent = batch->script.statements_sent;
    if (!run_segment(batch, &segment)) {
        *window = segment.count / 4;
        return undo_segment(batch, &segment,
                            batch->script.statements_sent > sent + 1 || batch->script.results->len > 0);
    }
    *next += segment.count;
    if (segment.count < count)
        *window = 2 * segment.count;
    else if (count == *window)
        *window = MIN(*window + *window / 4, LARGEST_WINDOW);
    return true;
}

/* The end of the stretch in which no segment would be worth its while. */
static size_t skip_short_segments(const struct batch *batch, size_t next)
{
    while (next < batch->count) {
        size_t count = segment_measure(batch->writes + next, MIN(SHORTEST_SEGMENT, batch->count - next));
        if (count == SHORTEST_SEGMENT)
            break;
        next += MAX(count, 1);
    }
    return next;
}

bool execute_writes(struct batch *batch, size_t *window)
{
    struct arena arena = {0};
    bool succeeded = true;
    *window = *window > 0 ? *window : LARGEST_WINDOW;
    for (size_t next = 0; succeeded && next < batch->count;) {
        size_t end = skip_short_segments(batch, next);
        if (end == next) {
            size_t count = segment_measure(batch->writes + next, MIN(*window, batch->count - next));
            succeeded = try_segment(batch, &next, count, window, &arena);
            end = *window < SMALLEST_WINDOW ? MIN(next + 2 * SMALLEST_WINDOW, batch->count) : next;
            *window = MAX(*window, SMALLEST_WINDOW);
        }
        succeeded = succeeded && one_by_one_apply(batch, next, end);
        next = end;
    }
    arena_free(&arena);
    return succeeded;
}
