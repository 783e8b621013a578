#include "worker/write_behind/apply/write.h"

struct binder {
    struct write *write;
    const struct table *table;
    const struct time_zones *zones;
    struct arena *arena;
    struct error *error;
    bool is_sorted;
    bool lacks_column;
};

static bool fail_unknown_column(struct binder *binder, struct text name)
{
    binder->lacks_column = name.size > 0 && name.size <= 4 * WRITE_MESSAGE_LONGEST_NAME;
    return error_set(binder->error, "%s has no column %.*s", binder->table->name, TEXT_EXCERPT(name));
}

/* Producers mostly list columns in the table's order, so the next one is tried before the hash table. */
static const struct column *find_column(const struct binder *binder, struct text name)
{
    const struct write *write = binder->write;
    size_t next = write->cell_count > 0 ? write->cells[write->cell_count - 1].column + 1U : 0;
    if (next < binder->table->column_count && text_equal(binder->table->columns[next].name, name))
        return &binder->table->columns[next];
    return table_find_column(binder->table, name);
}

static bool add_cell(struct binder *binder, const struct column *column, const struct datum *value,
                     enum write_change change)
{
    struct write *write = binder->write;
    if (column->catalog->is_generated)
        return error_set(binder->error, "%s is a generated column, and cannot be written",
                         column->catalog->name);
    if (write->op == WRITE_INSERT && value->kind == DATUM_NULL && column->catalog->is_auto_increment)
        return true;
    struct cell *cell = &write->cells[write->cell_count++];
    *cell = (struct cell){.column = (uint16_t)column->rank, .change = (uint8_t)change};
    binder->is_sorted &= cell == write->cells || cell[-1].column < cell->column;
    if (!value_read(column, value, binder->zones, cell, binder->arena, binder->error))
        return error_prefix(binder->error, "column %s", column->catalog->name);
    if (cell->fit == FIT_NEVER && !write->misfit)
        write->misfit =
            arena_format(binder->arena, "column %s: %s", column->catalog->name, binder->error->message);
    return true;
}

static bool add_cells(struct binder *binder, const struct datum *values, enum write_change change)
{
    DATUM_FOR_EACH (value, values) {
        const struct column *column = find_column(binder, value->name);
        if (!column)
            return fail_unknown_column(binder, value->name);
        if (!add_cell(binder, column, value, change))
            return false;
    }
    return true;
}

static bool fail_wrong_key(const struct binder *binder)
{
    const struct table *table = binder->table;
    if (table->key_count == 0)
        return error_set(binder->error,
                         "%s has no primary key; give it key_columns, or send only inserts without \"key\"",
                         table->name);
    return error_set(binder->error, "\"key\" must have exactly the key columns of %s: %s", table->name,
                     table_describe_key(table, binder->arena));
}

static bool add_key(struct binder *binder, const struct datum *key)
{
    if (key->count != binder->table->key_count)
        return fail_wrong_key(binder);
    uint64_t seen = 0;
    DATUM_FOR_EACH (value, key) {
        const struct column *column = find_column(binder, value->name);
        if (!column || column->rank >= binder->table->key_count || (seen >> column->rank & 1))
            return fail_wrong_key(binder);
        seen |= UINT64_C(1) << column->rank;
        if (!add_cell(binder, column, value, WRITE_SET))
            return false;
        /* The server would look for one row and then insert another. */
        if (binder->write->cells[binder->write->cell_count - 1].is_rounded)
            return error_set(binder->error, "key column %s: %.*s is not exactly a value of %.100s",
                             column->catalog->name, TEXT_EXCERPT(value->text),
                             column->catalog->declared_type);
    }
    return true;
}

static int compare_ranks(const void *left, const void *right)
{
    return ((const struct cell *)left)->column - ((const struct cell *)right)->column;
}

/* A producer may send its whole object as `set`, so a key column may be repeated there with the same value.
 */
static bool sort_cells(struct binder *binder)
{
    struct write *write = binder->write;
    qsort(write->cells, write->cell_count, sizeof *write->cells, compare_ranks);
    unsigned kept = 1;
    for (unsigned i = 1; i < write->cell_count; i++) {
        const struct cell *cell = &write->cells[i], *previous = &write->cells[kept - 1];
        const char *name = binder->table->columns[cell->column].catalog->name;
        if (cell->column != previous->column)
            write->cells[kept++] = *cell;
        else if (cell->column >= binder->table->key_count)
            return error_set(binder->error, "column %s is given twice", name);
        else if (cell->change != WRITE_SET || previous->change != WRITE_SET ||
                 cell_compare(cell, previous) != 0)
            return error_set(binder->error,
                             "key column %s cannot be changed; delete the row and insert another", name);
    }
    write->cell_count = kept;
    return true;
}

static bool is_plain_key(const struct column *column, const struct cell *cell)
{
    return cell->form != CELL_NULL &&
           (cell_is_comparable(column, cell) ||
            (cell->fit == FIT_CERTAIN &&
             (column->class == CLASS_TEXT || column->class == CLASS_BINARY || column->class == CLASS_ENUM)));
}

static void summarise(struct write *write)
{
    const struct table *table = write->table;
    size_t required = 0, stamps = 0, defaults = 0, key_cells = 0, plain_key_cells = 0;
    write->traits = table->stamp_traits;
    write->takes_id = table->auto_increment && (write->op == WRITE_INSERT || write->op == WRITE_UPSERT);
    write->is_certain = !table->may_refuse_new_rows;
    for (const struct cell *cell = write->cells; cell < write->cells + write->cell_count; cell++) {
        const struct column *column = &table->columns[cell->column];
        required += column->is_required;
        stamps += (column->traits & TRAIT_STAMP) != 0;
        defaults += column->is_constrained && !column->catalog->defaults_to_null;
        write->goes_alone |= cell->fit == FIT_IRREGULAR;
        write->takes_id &= column != table->auto_increment;
        write->is_certain &= cell->fit == FIT_CERTAIN;
        if (cell->column < table->key_count) {
            key_cells++;
            plain_key_cells += is_plain_key(column, cell);
        } else {
            write->traits |= column->traits;
        }
        if (column == table->version)
            write->version = cell;
    }
    write->is_complete = required == table->required_count;
    write->sets_all_stamps = stamps == table->stamp_count;
    write->has_key = table->key_count > 0 && plain_key_cells == table->key_count;
    write->is_certain &= defaults == table->constrained_default_count;
    write->is_certain &= write->has_key || table->key_count == 0 ||
                         (write->takes_id && table->auto_increment->rank < table->key_count);
    /* A trigger may change any table, and do what no rollback undoes. */
    write->goes_alone |= table->has_triggers || (write->op != WRITE_INSERT && key_cells != plain_key_cells);
    write->goes_alone |=
        write->op == WRITE_INSERT && write->takes_id && table->forbids_id_gaps && !write->is_certain;
    write->goes_alone |= write->version && !cell_is_comparable(table->version, write->version);
    write->goes_alone |= write->op == WRITE_DELETE && table->refers_to_itself;
}

static bool check_version(const struct binder *binder)
{
    const struct write *write = binder->write;
    const struct column *column = binder->table->version;
    /* MySQL would compare such a string as 0, and skip the message in silence. */
    if (write->version && write->version->form == CELL_TEXT && write->version->is_rounded &&
        (column_is_numeric(column) || column->class == CLASS_BIT))
        return error_set(binder->error, "%s, the version_column, must be a number", column->catalog->name);
    /* It couldn't be compared with the version of a deleted row. */
    if (write->version && write->version->fit == FIT_IRREGULAR && column_is_dated(column))
        return error_set(binder->error, "%s, the version_column, must be a time such as 2027-01-31 18:30:00",
                         column->catalog->name);
    return true;
}

/* A value that can't be stored doesn't doom a write that a trigger may mend, or that may store nothing. */
static void weigh_misfit(struct write *write, struct arena *arena)
{
    if (!write->misfit && write->op == WRITE_INSERT && !write->is_complete)
        write->misfit = write_explain_incomplete(write, arena);
    if (!write->misfit)
        return;
    write->goes_alone = write->table->has_triggers || write->op == WRITE_DELETE || write->version;
    if (write->goes_alone)
        write->misfit = NULL;
}

enum write_binding write_bind(struct write *write, const struct write_item *item, const struct table *table,
                              const struct time_zones *zones, struct arena *arena, struct error *error)
{
    *write =
        (struct write){.table = table,
                       .table_name = table->name,
                       .op = item->op,
                       .cells = arena_allocate(arena, write_item_count_values(item) * sizeof(struct cell))};
    struct binder binder = {write, table, zones, arena, error, .is_sorted = true};
    bool is_read =
        table_settings_allow(table->settings, item, error) && (!item->key || add_key(&binder, item->key));
    for (enum write_change change = 0; is_read && change < WRITE_CHANGE_COUNT; change++)
        is_read = add_cells(&binder, item->changes[change], change);
    if (is_read && (binder.is_sorted || sort_cells(&binder))) {
        summarise(write);
        if (check_version(&binder)) {
            weigh_misfit(write, arena);
            return WRITE_BOUND;
        }
    }
    write->table = NULL;
    return binder.lacks_column ? WRITE_UNKNOWN_COLUMN : WRITE_INVALID;
}

const char *write_explain_incomplete(const struct write *write, struct arena *arena)
{
    const struct cell *cell = write->cells, *end = cell + write->cell_count;
    const struct column *column = write->table->columns;
    for (;; column++) {
        if (cell < end && cell->column == column->rank)
            cell++;
        else if (column->is_required)
            return arena_format(arena, "a new row needs column %s, which has no default value",
                                column->catalog->name);
    }
}

const struct cell *write_find_cell(const struct write *write, const struct column *column)
{
    return bsearch(&(struct cell){.column = (uint16_t)column->rank}, write->cells, write->cell_count,
                   sizeof(struct cell), compare_ranks);
}
