#include "worker/bloom/build.h"

#include "common/clock.h"
#include "worker/database/primary_observer.h"

enum { PAGE_ROWS = 20000, MOST_COUNTED_ROWS = 100000 };

struct bloom_build *bloom_build_new(const struct bloom_filter *filter,
                                    const struct configuration *configuration)
{
    struct bloom_build *build = g_new(struct bloom_build, 1);
    *build = (struct bloom_build){.filter = filter, .session = session_new("bloom", configuration)};
    return build;
}

void bloom_build_free(struct bloom_build *build)
{
    session_free(build->session);
    bloom_column_free(build->column);
    bloom_bits_free(build->bits);
    g_free(build);
}

/* Counting a big table would cost as much as reading it, so for one of those the optimiser's guess stands in.
 */
static bool measure(struct bloom_build *build, struct arena *arena)
{
    const struct bloom_filter *filter = build->filter;
    const struct mysql_server *server = mysql_connection_server(build->session->mysql);
    bool caches_estimates = !server->is_mariadb && server->version >= 80003;
    struct mysql_result result;
    if (!mysql_connection_query(
            build->session->mysql, &result, arena, &build->error,
            "%sSELECT (SELECT COUNT(*) FROM (SELECT 1 FROM %n.%n LIMIT %d) AS first_rows), "
            "(SELECT MAX(%n) FROM %n.%n), (SELECT MAX(table_rows) FROM information_schema.tables "
            "WHERE table_schema = %t AND table_name = %t)",
            caches_estimates ? "SET SESSION information_schema_stats_expiry = 0; " : "", filter->database,
            filter->table, (int64_t)MOST_COUNTED_ROWS, filter->column, filter->database, filter->table,
            filter->database, filter->table))
        return false;
    build->rows = mysql_result_integer(&result, 0, 0);
    if (build->rows == MOST_COUNTED_ROWS)
        build->rows = MAX(build->rows, mysql_result_integer(&result, 0, 2));
    if (build->column->kind == BLOOM_INTEGER)
        build->highest_id = bloom_id_of(mysql_result_text(&result, 0, 1));
    return true;
}

void bloom_build_survey(struct bloom_build *build)
{
    AUTO_ARENA(arena);
    build->column = bloom_column_read(build->session, build->filter, &build->error);
    build->has_failed = !build->column || !measure(build, &arena);
}

static void move_past(GString *condition, const struct bloom_column *column, struct text last)
{
    g_string_assign(condition, "> ");
    if (column->kind == BLOOM_INTEGER)
        g_string_append_len(condition, last.data, (gssize)last.size);
    else if (column->type.kind == COLUMN_BINARY)
        sql_append_bytes(condition, last);
    else
        sql_append_text(condition, last);
}

/* The pages need no common snapshot: a row that changes meanwhile has an event, which the keeper adds. */
static bool add_page(struct bloom_build *build, GString *condition, int64_t most_rows, size_t *row_count,
                     struct arena *arena)
{
    const struct bloom_filter *filter = build->filter;
    struct mysql_result page;
    if (!mysql_connection_query(build->session->mysql, &page, arena, &build->error,
                                "SELECT %n FROM %n.%n WHERE %n %s ORDER BY %n LIMIT %d", filter->column,
                                filter->database, filter->table, filter->column, condition->str,
                                filter->column, most_rows))
        return false;
    size_t count = *row_count = page.row_count;
    if (count > 0)
        move_past(condition, build->column, page.cells[count - 1]);
    if (!bloom_column_spell(build->column, build->session, page.cells, &count, arena, &build->error))
        return false;
    for (size_t i = 0; i < count; i++)
        bloom_bits_add(build->bits, page.cells[i]);
    build->rows += (int64_t)count;
    return true;
}

/* The event of a row that can't be read yet may have come before the new layer was there. */
static bool wait_until_visible(struct bloom_build *build)
{
    struct primary_observer observer = {.connection = build->session->mysql,
                                        .tracker =
                                            visibility_tracker_new(PRIMARY_PATIENCE_MS, PRIMARY_PATIENCE_MS),
                                        .subject = build->filter->name};
    visibility_tracker_add(observer.tracker, clock_monotonic_ms());
    bool is_sound;
    while ((is_sound = primary_look(&observer, &build->error)) &&
           visibility_tracker_settled_ms(observer.tracker) == 0)
        session_sleep(build->session, PRIMARY_LOOK_EVERY_MS); /* a stop fails the next look */
    primary_observer_clear(&observer);
    return is_sound;
}

void bloom_build_scan(struct bloom_build *build)
{
    struct pacer pacer = {.per_second = build->filter->rows_per_second};
    int64_t most_rows = pacer_piece(&pacer, PAGE_ROWS);
    g_autoptr(GString) condition = g_string_new("IS NOT NULL");
    AUTO_ARENA(arena);
    build->rows = 0;
    /* A writer whose add came before the new layer was there gets the time to commit. */
    bool is_sound = (session_sleep(build->session, build->filter->longest_write_ms) ||
                     error_set(&build->error, "interrupted")) &&
                    session_open_mysql(build->session, &build->error) && wait_until_visible(build);
    for (size_t row_count = (size_t)most_rows; is_sound && row_count == (size_t)most_rows;
         arena_reset(&arena))
        is_sound = session_pace(build->session, &pacer, most_rows, &build->error) &&
                   add_page(build, condition, most_rows, &row_count, &arena);
    build->has_failed = !is_sound;
}
