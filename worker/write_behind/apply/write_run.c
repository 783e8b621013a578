#include "worker/write_behind/apply/write_run.h"

#include <xxhash.h>

#include "common/hash_table.h"

/* Merging may keep a value of every column for each update, so wide tables get shorter runs. */
enum { MOST_COLUMNS_IN_UPDATES = 500 * 1000 };

/* Enough about a set of tables to tell whether two sets hold different ones. */
struct table_set {
    const struct table *first;
    bool has_others;
};

/* A change of a parent may change rows of its children behind our back, also by way of tables that we never
 * see. So it can't share a run with writes to any other table that follows a parent. A delete may even
 * come back to its own table, where only further deletes are sure not to mind. */
struct cascade {
    struct table_set parents, children;
};

static void table_set_add(struct table_set *set, const struct table *table)
{
    set->first = set->first ? set->first : table;
    set->has_others |= set->first != table;
}

static bool cascade_admits(struct cascade *cascade, const struct table *table, bool is_parent, bool is_child)
{
    if (is_parent)
        table_set_add(&cascade->parents, table);
    if (is_child)
        table_set_add(&cascade->children, table);
    return !cascade->parents.first || !cascade->children.first ||
           (cascade->parents.first == cascade->children.first && !cascade->parents.has_others &&
            !cascade->children.has_others);
}

size_t write_run_measure(const struct write *writes, size_t count)
{
    struct cascade deletes = {0}, updates = {0};
    size_t columns = 0;
    for (size_t i = 0; i < count; i++) {
        const struct write *write = &writes[i];
        const struct table *table = write->table;
        if (!table || write->misfit)
            continue;
        bool is_delete = write->op == WRITE_DELETE, is_parent = write_reaches_children(write);
        columns += write->op == WRITE_UPSERT || write->op == WRITE_UPDATE ? table->column_count : 0;
        deletes.children.has_others |= table->follows_deletes && (!is_delete || write->version);
        if (write->goes_alone || columns > MOST_COLUMNS_IN_UPDATES ||
            !cascade_admits(&deletes, table, is_parent && is_delete, table->follows_deletes) ||
            !cascade_admits(&updates, table, is_parent && !is_delete, table->follows_updates))
            return i - write->writes_before;
    }
    return count;
}

bool cells_suit_upsert(const struct table *table, const struct cell *cells, size_t count)
{
    const struct cell *cell = cells;
    for (const struct column *column = table->columns; column < table->columns + table->column_count;
         column++) {
        if (cell < cells + count && cell->column == column->rank) {
            cell++;
            continue;
        }
        /* The server first builds a whole new row, and checks it with its defaults. */
        bool is_checked = (column->traits & TRAIT_EXPRESSION) && !column->catalog->is_nullable;
        if (column->is_required || column == table->auto_increment || is_checked)
            return false;
    }
    return true;
}

static void note_write(struct run_table *part, const struct write *write)
{
    const struct write *first = part->first;
    part->write_count++;
    part->is_uniform &= write->op == first->op && write->cell_count == first->cell_count &&
                        cells_have_same_shape(write->cells, first->cells, write->cell_count);
    for (unsigned i = 0; part->is_uniform && i < write->cell_count; i++)
        part->is_uniform = !cell_is_added(&write->cells[i]) || !cell_is_negative(&write->cells[i]);
    part->has_keyless |= !write->has_key;
    part->generates_ids |= write->takes_id;
    part->changes_references |= write->op != WRITE_DELETE && write_reaches_children(write);
    /* An insert whose key is taken fails its run, and uses up the AUTO_INCREMENT values of its statement. */
    bool checks_key = *part->table->key_checks_left > 0 || (write->takes_id && part->table->forbids_id_gaps);
    part->only_inserts &= write->op == WRITE_INSERT && !(write->has_key && checks_key);
    part->has_keyed |= write->has_key;
}

/* Flushers that lock the same rows in the same order wait for each other, and don't deadlock. */
static void add_table(struct write_run *run, struct run_table *part)
{
    struct run_table **link = &run->tables;
    while (*link && strcmp((*link)->table->name, part->table->name) < 0)
        link = &(*link)->next;
    part->next = *link;
    *link = part;
}

static int compare_rows(const void *left_item, const void *right_item)
{
    const struct row *left = *(struct row *const *)left_item, *right = *(struct row *const *)right_item;
    return cells_compare(left->key, right->key, left->key_count);
}

static void sort_rows(struct run_table *part)
{
    g_autoptr(GPtrArray) rows = g_ptr_array_sized_new((unsigned)part->row_count);
    for (struct row *row = part->rows; row; row = row->next)
        g_ptr_array_add(rows, row);
    g_ptr_array_sort(rows, compare_rows);
    part->rows = NULL;
    for (unsigned i = rows->len; i-- > 0;) {
        struct row *row = rows->pdata[i];
        row->next = part->rows;
        part->rows = row;
    }
}

static void group_by_table(struct write_run *run)
{
    g_autoptr(GHashTable) parts = g_hash_table_new(NULL, NULL);
    struct run_table *part = NULL;
    bool has_links = false;
    for (size_t i = 0; i < run->count; i++) {
        const struct write *write = &run->writes[i];
        if (!write->table || write->misfit)
            continue;
        if (!part || part->table != write->table)
            part = g_hash_table_lookup(parts, write->table);
        if (!part) {
            part = ARENA_NEW(run->arena, struct run_table, 1);
            *part = (struct run_table){
                .table = write->table, .first = write, .is_uniform = true, .only_inserts = true};
            add_table(run, part);
            g_hash_table_insert(parts, (void *)write->table, part);
        }
        note_write(part, write);
        has_links |= write->table->catalog.foreign_key_count > 0 || part->changes_references;
        run->tables_by_write[i] = part;
    }
    run->is_linked = has_links && g_hash_table_size(parts) > 1;
}

static unsigned hash_key(const struct cell *key, size_t count)
{
    XXH64_hash_t hash = 0;
    for (const struct cell *cell = key; cell < key + count; cell++) {
        hash = cell->form == CELL_UNITS ? XXH3_64bits_withSeed(&cell->units, sizeof cell->units, hash)
                                        : XXH3_64bits_withSeed(cell->text.data, cell->text.size, hash);
    }
    return (unsigned)hash;
}

static unsigned row_hash(const void *row)
{
    return ((const struct row *)row)->hash;
}

static int row_equal(const void *left_row, const void *right_row)
{
    const struct row *left = left_row, *right = right_row;
    return cells_compare(left->key, right->key, left->key_count) == 0;
}

static struct row *find_row(struct run_table *part, const struct write *write, struct arena *arena)
{
    if (!part->row_set)
        part->row_set = arena_table_new(arena, row_hash, row_equal);
    unsigned key_count = (unsigned)part->table->key_count;
    struct row wanted = {.key = write->cells,
                         .key_count = key_count,
                         .hash = hash_key(write->cells, key_count),
                         .next = part->rows};
    struct row *row = g_hash_table_lookup(part->row_set, &wanted);
    if (!row) {
        row = part->rows = memcpy(arena_allocate(arena, sizeof wanted), &wanted, sizeof wanted);
        part->row_count++;
        g_hash_table_add(part->row_set, row);
    }
    return row;
}

static bool needs_rows(const struct write_run *run, const struct run_table *part)
{
    const struct write *first = part->first;
    if (part->only_inserts)
        return false;
    if (!part->is_uniform || first->op == WRITE_UPDATE || first->op == WRITE_INSERT || first->version)
        return true;
    if (first->op == WRITE_DELETE)
        return false;
    /* Only the server can tell which text keys are one row; asking pays if many writes would then merge. */
    bool would_merge_more = !part->table->has_exact_keys && part->row_count * 2 <= part->write_count &&
                            !(first->traits & TRAITS_THAT_FORBID_MERGING) && !part->changes_references;
    return run->is_linked || would_merge_more ||
           !cells_suit_upsert(part->table, first->cells, first->cell_count);
}

/* A row's version, and each number that a write adds to, is followed from write to write. */
static void track_columns(struct run_table *part, const struct write *write)
{
    for (const struct cell *cell = write->cells; cell < write->cells + write->cell_count; cell++) {
        if (((cell_is_added(cell) && cell->form == CELL_UNITS) || cell == write->version) &&
            part->slots[cell->column] < 0)
            part->slots[cell->column] = (int)part->tracked_count++;
    }
}

void write_run_open(struct write_run *run, struct write *writes, size_t count, struct arena *arena,
                    struct arena *reasons)
{
    *run = (struct write_run){.reasons = reasons,
                              .writes = writes,
                              .count = count,
                              .arena = arena,
                              .tables_by_write = ARENA_NEW(arena, struct run_table *, count),
                              .rows_by_write = ARENA_NEW(arena, struct row *, count)};
    group_by_table(run);
    for (size_t i = 0; i < count; i++) {
        struct run_table *part = run->tables_by_write[i];
        if (part && !part->only_inserts && writes[i].has_key)
            run->rows_by_write[i] = find_row(part, &writes[i], arena);
    }
    for (struct run_table *part = run->tables; part; part = part->next) {
        size_t size = part->table->column_count * sizeof *part->slots;
        part->reads_rows = needs_rows(run, part);
        part->slots = memset(arena_allocate(arena, size), -1, size);
        if (part->reads_rows)
            sort_rows(part);
        if (*part->table->key_checks_left > 0)
            --*part->table->key_checks_left;
    }
    links_find(run);
    for (size_t i = 0; i < count; i++) {
        if (run->tables_by_write[i] && run->tables_by_write[i]->reads_rows)
            track_columns(run->tables_by_write[i], &writes[i]);
    }
}

bool write_run_expect_duplicates(const struct write_run *run)
{
    bool is_news = false;
    for (const struct run_table *part = run->tables; part; part = part->next) {
        if (!part->only_inserts || !part->has_keyed)
            continue;
        *part->table->key_checks_left = KEY_CHECKS_AFTER_DUPLICATE;
        is_news = true;
    }
    return is_news;
}
