#include "worker/write_behind/apply/render.h"
#include "worker/write_behind/apply/write_batch.h"

/* The order of the last tries: the control, or the write. It has no period, so a fault that comes and goes
 * can't keep step with it. */
#define ORDER_OF_TRIES "wccwcwwccwwcwccw"

enum { MOST_SUSPECTS_ALONE = 16, MOST_NEIGHBOURS = 1000 };

/* Where a control's values come from. None is NULL, which skips most of what could fail, or shorter than the
 * value that it replaces while it can be as long. */
enum stand_in {
    STAND_IN_OBJECT,
    STAND_IN_ARRAY,
    STAND_IN_LETTERS,
    STAND_IN_ONE,
    STAND_IN_LATER_WRITE,
    STAND_IN_STORED_ROW,
    STAND_IN_COUNT,
};

enum trial { TRIAL_CHANGED_ROW, TRIAL_SAME_ERROR, TRIAL_OTHER };

struct experiment {
    struct write_batch *batch;
    const struct write *write;
    bool is_insert;
    unsigned error_code;
    bool has_varied; /* some control didn't meet that error */
    bool is_cut_short;
    enum mysql_failure failure; /* if it is cut short */
    struct cell *control;
    size_t cell_count;  /* in each try: the write's, and perhaps an id */
    struct arena arena; /* the control's */
};

static bool run(struct experiment *experiment)
{
    struct sql_batch *sql_batch = &experiment->batch->sql_batch;
    struct error error;
    if (experiment->is_cut_short)
        return false;
    if (sql_batch_run(sql_batch, &experiment->arena, &error))
        return true;
    if (mysql_failure_is_passing(sql_batch->failure)) {
        experiment->is_cut_short = true;
        experiment->failure = sql_batch->failure;
        *experiment->batch->error = error;
    }
    return false;
}

/* Runs one statement, in the format of sql_append. Returns its result, or NULL. */
static const struct mysql_result *ask(struct experiment *experiment, const char *format, ...)
{
    struct sql_batch *sql_batch = &experiment->batch->sql_batch;
    sql_batch_clear(sql_batch);
    va_list arguments;
    va_start(arguments, format);
    sql_append_list(sql_batch->sql, format, arguments);
    va_end(arguments);
    sql_batch_end_statement(sql_batch);
    return run(experiment) ? sql_batch_result(sql_batch, 0) : NULL;
}

/* After a failure of these the transaction is gone, and nothing more may be sent. */
static bool run_or_give_up(struct experiment *experiment, const char *sql)
{
    if (!ask(experiment, "%s", sql))
        experiment->is_cut_short = true;
    return !experiment->is_cut_short;
}

static void add_checksum(struct sql_batch *sql_batch, const struct write *write)
{
    g_string_append(sql_batch->sql, "SELECT CONCAT_WS(',',0");
    for (size_t i = write->table->key_count; i < write->cell_count; i++)
        sql_append(sql_batch->sql, ",COALESCE(CRC32(%s),'')",
                   write->table->columns[write->cells[i].column].quoted);
    render_from_row(g_string_append_c(sql_batch->sql, ')'), write->table, write->cells);
    sql_batch_end_statement(sql_batch);
}

/* An update that leaves its row as it was never reaches the storage, so it would prove nothing. */
static bool has_changed_row(const struct sql_batch *sql_batch)
{
    const struct mysql_result *before = sql_batch_result(sql_batch, 0),
                              *after = sql_batch_result(sql_batch, 2);
    return before->row_count == 1 && after->row_count == 1 &&
           !text_equal(mysql_result_text(before, 0, 0), mysql_result_text(after, 0, 0));
}

static enum trial try_cells(struct experiment *experiment, const struct cell *cells)
{
    struct sql_batch *sql_batch = &experiment->batch->sql_batch;
    const struct write *write = experiment->write;
    sql_batch_clear(sql_batch);
    if (!experiment->is_insert)
        add_checksum(sql_batch, write);
    (experiment->is_insert ? render_insert : render_update)(sql_batch->sql, write->table, cells,
                                                            experiment->cell_count);
    sql_batch_end_statement(sql_batch);
    if (!experiment->is_insert)
        add_checksum(sql_batch, write);
    enum trial trial = TRIAL_OTHER;
    if (!run(experiment))
        trial = sql_batch->error_code == experiment->error_code ? TRIAL_SAME_ERROR : TRIAL_OTHER;
    else if (experiment->is_insert || has_changed_row(sql_batch))
        trial = TRIAL_CHANGED_ROW;
    return run_or_give_up(experiment, "ROLLBACK TO SAVEPOINT cachewarden_trial") ? trial : TRIAL_OTHER;
}

static bool is_suspect(const struct experiment *experiment, const struct cell *cell)
{
    const struct table *table = experiment->write->table;
    const struct column *column = &table->columns[cell->column];
    if (cell->column < table->key_count)
        return experiment->is_insert && column->class == CLASS_TEXT && (column->traits & TRAIT_EXPRESSION);
    bool is_examined = table->has_triggers || (column->traits & TRAIT_EXPRESSION) || cell->fit != FIT_CERTAIN;
    return is_examined && !(column->traits & TRAIT_FOREIGN) && column != table->auto_increment &&
           column->class != CLASS_BIT;
}

static struct text pad(const char *start, char filler, const char *end, size_t size, struct arena *arena)
{
    size_t frame = strlen(start) + strlen(end);
    size = MAX(size, MAX(frame, 1));
    char *text = memset(arena_allocate(arena, size), filler, size);
    mempcpy(text, start, strlen(start));
    mempcpy(text + size - strlen(end), end, strlen(end));
    return (struct text){text, size};
}

static const struct cell *find_in_later_write(const struct experiment *experiment, const struct cell *cell)
{
    const struct write *write = experiment->write,
                       *end = experiment->batch->writes + experiment->batch->count;
    for (const struct write *later = write + 1; later < end && later - write < MOST_NEIGHBOURS; later++) {
        for (unsigned i = 0; later->table == write->table && !later->misfit && i < later->cell_count; i++) {
            const struct cell *other = &later->cells[i];
            if (other->column == cell->column && other->form != CELL_NULL && cell_compare(other, cell) != 0)
                return other;
        }
    }
    return NULL;
}

static struct text read_stored(struct experiment *experiment, const struct column *column)
{
    const struct mysql_result *stored = ask(
        experiment, "SELECT v FROM (SELECT %s v FROM %s LIMIT 1) s WHERE LENGTH(v) <= %d", column->quoted,
        experiment->write->table->quoted, (int64_t)sql_batch_statement_budget(&experiment->batch->sql_batch));
    return stored && stored->row_count > 0 ? mysql_result_text(stored, 0, 0) : (struct text){0};
}

/* Returns false, and leaves the cell, if there is no stand-in of that kind. */
static bool replace(struct experiment *experiment, struct cell *cell, enum stand_in stand_in)
{
    const struct column *column = &experiment->write->table->columns[cell->column];
    bool is_bytes = column->class == CLASS_BINARY || column->class == CLASS_SPATIAL;
    bool is_string =
        column->class == CLASS_TEXT || column->class == CLASS_JSON || column->class == CLASS_BINARY;
    size_t size = is_string ? cell->text.size : 0;
    if (column->class == CLASS_TEXT)
        size = MIN(size, (size_t)column->catalog->most_characters);
    struct text text = {0};
    if (stand_in == STAND_IN_LATER_WRITE) {
        const struct cell *other = find_in_later_write(experiment, cell);
        *cell = other ? *other : *cell;
        return other;
    }
    if (stand_in == STAND_IN_STORED_ROW)
        text = read_stored(experiment, column);
    else if (stand_in == STAND_IN_ONE)
        text = pad("1", ' ', "", size, &experiment->arena);
    else if (is_string && stand_in == STAND_IN_OBJECT)
        text = pad("{\"a\":\"", 'a', "\"}", size, &experiment->arena);
    else if (is_string && stand_in == STAND_IN_ARRAY)
        text = pad("[", ' ', "]", size, &experiment->arena);
    else if (is_string)
        text = pad("", 'a', "", size, &experiment->arena);
    if (text.data)
        *cell =
            (struct cell){.column = cell->column, .form = is_bytes ? CELL_BYTES : CELL_TEXT, .text = text};
    return text.data;
}

/* Returns `cell_count` cells. */
static struct cell *copy_cells(struct experiment *experiment)
{
    const struct write *write = experiment->write;
    struct cell *cells = ARENA_NEW(&experiment->arena, struct cell, write->cell_count + 1);
    memcpy(cells, write->cells, write->cell_count * sizeof *cells);
    if (experiment->cell_count > write->cell_count)
        cells[write->cell_count] =
            (struct cell){.column = (uint16_t)write->table->auto_increment->rank, .form = CELL_UNITS};
    return cells;
}

/* Replaces the value of `only`, or with NULL those of all the suspects. */
static bool control_succeeds(struct experiment *experiment, const struct cell *only, enum stand_in stand_in)
{
    const struct write *write = experiment->write;
    arena_reset(&experiment->arena);
    experiment->control = copy_cells(experiment);
    bool differs = false;
    for (size_t i = 0; i < write->cell_count; i++) {
        if (only ? only == &write->cells[i] : is_suspect(experiment, &write->cells[i]))
            differs |= replace(experiment, &experiment->control[i], stand_in);
    }
    if (!differs)
        return false;
    enum trial trial = try_cells(experiment, experiment->control);
    experiment->has_varied |= trial != TRIAL_SAME_ERROR;
    return trial == TRIAL_CHANGED_ROW;
}

/* Under the id 0, a try uses up no AUTO_INCREMENT value. */
static bool can_use_id_zero(struct experiment *experiment)
{
    const struct table *table = experiment->write->table;
    if (!experiment->is_insert || !experiment->write->takes_id)
        return false;
    const struct mysql_result *taken =
        ask(experiment, "SELECT 1 FROM %s WHERE %s=0", table->quoted, table->auto_increment->quoted);
    return taken && taken->row_count == 0;
}

static bool find_control(struct experiment *experiment)
{
    const struct write *write = experiment->write;
    experiment->cell_count = write->cell_count + can_use_id_zero(experiment);
    for (enum stand_in stand_in = 0; stand_in < STAND_IN_COUNT && !experiment->is_cut_short; stand_in++) {
        size_t suspects = 0;
        for (const struct cell *cell = write->cells; cell < write->cells + write->cell_count; cell++) {
            if (is_suspect(experiment, cell) && suspects++ < MOST_SUSPECTS_ALONE &&
                control_succeeds(experiment, cell, stand_in))
                return true;
        }
        if (suspects > 1 && control_succeeds(experiment, NULL, stand_in))
            return true;
    }
    return false;
}

static bool results_repeat(struct experiment *experiment)
{
    const struct cell *original = copy_cells(experiment);
    for (const char *turn = ORDER_OF_TRIES; *turn; turn++) {
        if (*turn == 'w' ? try_cells(experiment, original) != TRIAL_SAME_ERROR
                         : try_cells(experiment, experiment->control) != TRIAL_CHANGED_ROW)
            return false;
    }
    return true;
}

/* Made-up values would stay in a table without transactions, and the account may not see which are such. */
static bool triggers_may_write(struct experiment *experiment)
{
    const struct table *table = experiment->write->table;
    if (table->catalog.triggers != MYSQL_TRIGGERS_PRESENT)
        return table->catalog.triggers == MYSQL_TRIGGERS_HIDDEN && table->has_triggers;
    const struct mysql_result *writers =
        ask(experiment, MYSQL_SQL_TRIGGER_COUNT " AND (LOWER(ACTION_STATEMENT) REGEXP %t) IS NOT FALSE",
            table->catalog.database, table->catalog.name, "^$|\\b(insert|update|delete|replace|call)\\b");
    return !writers || mysql_result_integer(writers, 0, 0) > 0;
}

static bool is_fault_of_write(struct experiment *experiment)
{
    const struct write *write = experiment->write;
    bool is_of_argument = mysql_failure_is_of_argument(
        experiment->error_code, mysql_connection_server(experiment->batch->sql_batch.connection)->is_mariadb);
    if (write->op == WRITE_DELETE || triggers_may_write(experiment))
        return is_of_argument;
    if (!run_or_give_up(experiment, "SAVEPOINT cachewarden_trial") ||
        !run_or_give_up(experiment, "ROLLBACK TO SAVEPOINT cachewarden_trial"))
        return false;
    if (find_control(experiment))
        return results_repeat(experiment);
    /* Every control may be refused for another reason, though that could also hide a broken trigger. */
    return is_of_argument && experiment->has_varied && !write->table->has_triggers;
}

enum mysql_failure blame_find(struct write_batch *batch, size_t index, bool was_insert)
{
    struct experiment experiment = {.batch = batch,
                                    .write = &batch->writes[index],
                                    .is_insert = was_insert,
                                    .error_code = batch->sql_batch.error_code,
                                    .failure = MYSQL_FAILURE_OTHER};
    bool is_its_fault = !mysql_failure_is_of_server(experiment.error_code) && is_fault_of_write(&experiment);
    arena_free(&experiment.arena);
    return is_its_fault && !experiment.is_cut_short ? MYSQL_FAILURE_ROW : experiment.failure;
}
