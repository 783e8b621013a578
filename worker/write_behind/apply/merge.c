#include "worker/write_behind/apply/merge.h"

/* Bytes as they were before a write changed them. */
struct saved {
    struct saved *earlier;
    void *place;
    size_t size;
    char bytes[];
};

struct merger {
    struct write_run *run;
    struct step *first, **end;
    bool has_final_parent; /* a final step adds a row to which a foreign key may refer */
    bool has_final_child;  /* or one that refers to another row */
    struct saved *saved;   /* what the group in hand has changed, the latest first */
    struct arena saved_arena;
    /* The write in hand. Its cells are copied, since it must stay as it is in case the run fails. */
    struct write *write;
    struct run_table *part;
    struct row *row;
    struct cell cells[WRITE_MESSAGE_MOST_COLUMNS];
};

static bool touches_link(const struct merger *merger)
{
    return (merger->write->traits & (TRAIT_UNIQUE | TRAIT_FOREIGN)) || write_reaches_children(merger->write);
}

bool run_table_orders_rows(const struct run_table *part)
{
    const struct table *table = part->table;
    return part->changes_references || table->has_other_unique || !table->has_exact_keys ||
           table->refers_to_itself || part->has_keyless || part->generates_ids;
}

static bool orders_rows(const struct merger *merger)
{
    return merger->run->is_linked || merger->part->table->catalog.foreign_key_count > 0 ||
           run_table_orders_rows(merger->part);
}

static void add_step(struct merger *merger, enum step_kind kind)
{
    const struct write *write = merger->write;
    const struct table *table = write->table;
    struct arena *arena = merger->run->arena;
    struct step *previous = merger->row ? merger->row->last_step : NULL,
                *step = arena_allocate(arena, sizeof *step);
    unsigned count = kind == STEP_DELETE ? (unsigned)table->key_count : write->cell_count;
    bool may_insert = kind == STEP_INSERT || (kind == STEP_UPSERT && !previous);
    *step = (struct step){
        .kind = kind,
        .part = merger->part,
        .cells = memcpy(arena_allocate(arena, count * sizeof(struct cell)), merger->cells,
                        count * sizeof(struct cell)),
        .cell_count = count,
        .is_ordered = kind == STEP_UPDATE ? touches_link(merger) : orders_rows(merger),
        .is_exclusive = write_reaches_children(write) ||
                        (kind == STEP_UPDATE && ((write->traits & TRAIT_UNIQUE) ||
                                                 (table->refers_to_itself && touches_link(merger)))),
        .is_final = kind == STEP_INSERT && write->takes_id && table->forbids_id_gaps,
        .pins_stamp = (write->traits & TRAIT_STAMP) || (may_insert && table->stamps_only_updates),
        .met_links = merger->run->met_links_by_write[write - merger->run->writes],
        .previous_of_row = previous,
    };
    step->is_strict = step->is_ordered && !step->is_final &&
                      (kind == STEP_UPDATE || kind == STEP_UPSERT || step->is_exclusive);
    if (may_insert)
        write_note_missing_row(write);
    if (merger->row)
        merger->row->last_step = step;
    *merger->end = step;
    merger->end = &step->next;
}

/* A value may be replaced unsent only if the server would have taken it. Steps of one sign may be summed,
 * since no running total can then leave the column's range unless the last one does. */
static bool can_follow(const struct column *column, const struct cell *earlier, const struct cell *later)
{
    units_t sum;
    if (cell_is_added(earlier) || cell_is_added(later))
        return earlier->change == later->change && earlier->form == CELL_UNITS && later->form == CELL_UNITS &&
               (earlier->units < 0) == (later->units < 0) &&
               !__builtin_add_overflow(earlier->units, later->units, &sum);
    if (cell_is_extreme(later))
        return (earlier->change == WRITE_SET || earlier->change == later->change) &&
               cell_is_comparable(column, earlier) && cell_is_comparable(column, later);
    return earlier->fit == FIT_CERTAIN || (earlier->change == WRITE_SET && cell_compare(earlier, later) == 0);
}

/* The one cell that does what both do. */
static struct cell follow(const struct cell *earlier, struct cell later)
{
    if (cell_is_added(&later))
        later.units += earlier->units;
    if (!cell_is_extreme(&later))
        return later;
    int order = cell_compare(&later, earlier);
    if (earlier->form != CELL_NULL && (later.change == WRITE_MAX ? order <= 0 : order >= 0))
        return *earlier;
    later.change = earlier->change;
    return later;
}

/* How many cells the step would have with the write's, or 0 if they can't be combined. */
static unsigned count_combined(const struct merger *merger, const struct step *step)
{
    unsigned key_count = (unsigned)merger->part->table->key_count, count = step->cell_count;
    const struct cell *earlier = step->cells + key_count, *end = step->cells + step->cell_count;
    for (const struct cell *later = merger->cells + key_count;
         later < merger->cells + merger->write->cell_count; later++) {
        while (earlier < end && earlier->column < later->column)
            earlier++;
        bool is_shared = earlier < end && earlier->column == later->column;
        const struct column *column = &merger->part->table->columns[later->column];
        /* The step may leave the column at its default, or at the present time, unknown to us. */
        bool is_as_stored = step->kind == STEP_UPDATE && !(column->traits & TRAIT_STAMP);
        if (is_shared ? !can_follow(column, earlier, later) : later->change != WRITE_SET && !is_as_stored)
            return 0;
        count += !is_shared;
    }
    return count;
}

/* Fills from the end, so that it can work in place. The step keeps its own spelling of the key. */
static void combine(struct merger *merger, struct step *step, unsigned count)
{
    unsigned key_count = (unsigned)merger->part->table->key_count, earlier = step->cell_count;
    if (count > step->cell_count)
        step->cells = memcpy(arena_allocate(merger->run->arena, count * sizeof(struct cell)), step->cells,
                             step->cell_count * sizeof(struct cell));
    step->cell_count = count;
    struct cell *cells = step->cells;
    for (unsigned later = merger->write->cell_count; later > key_count; later--) {
        struct cell cell = merger->cells[later - 1];
        while (cells[earlier - 1].column > cell.column)
            cells[--count] = cells[--earlier];
        if (cells[earlier - 1].column == cell.column)
            cell = follow(&cells[--earlier], cell);
        cells[--count] = cell;
    }
}

/* Whether two values that differ as we spell them also differ as the server stores them. */
static bool is_stored_as_spelled(const struct column *column, const struct cell *cell)
{
    return cell->fit == FIT_CERTAIN &&
           (cell->form == CELL_NULL || (column->class != CLASS_FLOAT && column->class != CLASS_JSON));
}

enum replacement { REPLACES_NOTHING, MAY_REPLACE, REPLACES };

/* Whether the write gives a column another value than the step does. */
static enum replacement find_replacement(const struct merger *merger, const struct step *step)
{
    const struct table *table = merger->part->table;
    const struct cell *earlier = step->cells + table->key_count, *end = step->cells + step->cell_count;
    enum replacement found = REPLACES_NOTHING;
    for (const struct cell *later = merger->cells + table->key_count;
         later < merger->cells + merger->write->cell_count; later++) {
        while (earlier < end && earlier->column < later->column)
            earlier++;
        if (earlier == end || earlier->column != later->column ||
            (earlier->change == later->change &&
             (later->change != WRITE_SET || cell_compare(earlier, later) == 0)))
            continue;
        if (earlier->change == later->change && !earlier->is_rounded &&
            is_stored_as_spelled(&table->columns[later->column], later))
            return REPLACES;
        found = MAY_REPLACE;
    }
    return found;
}

/* An ON UPDATE column moves if any write changes the row. The server can't see that of a write that another
 * undoes, so the step must then move it. Returns false if that can't be told. */
static bool follow_stamps(const struct merger *merger, const struct step *step, bool *moves_stamp)
{
    const struct write *write = merger->write;
    *moves_stamp = step->moves_stamp && !write->sets_all_stamps;
    if (write->sets_all_stamps)
        return true;
    if (step->pins_stamp || (write->traits & TRAIT_STAMP))
        return false;
    if (step->moves_stamp || step->kind == STEP_INSERT)
        return true;
    enum replacement replacement = find_replacement(merger, step);
    *moves_stamp = replacement == REPLACES;
    return replacement != MAY_REPLACE;
}

/* Folds the write into its row's last step if that is safe, and otherwise gives it a step of that kind. */
static void add_change(struct merger *merger, enum step_kind kind)
{
    const struct write *write = merger->write;
    g_assert(merger->row);
    struct step *step = merger->row->last_step;
    bool moves_stamp = false;
    bool may_merge = step && !(write->traits & TRAITS_THAT_FORBID_MERGING) && !touches_link(merger) &&
                     !(step->is_final && !write->is_certain) && follow_stamps(merger, step, &moves_stamp);
    unsigned count = may_merge ? count_combined(merger, step) : 0;
    if (count == 0) {
        add_step(merger, kind);
        return;
    }
    combine(merger, step, count);
    step->pins_stamp |= (write->traits & TRAIT_STAMP) != 0;
    step->moves_stamp = moves_stamp;
}

static void merge_unread(struct merger *merger)
{
    if (merger->write->op != WRITE_UPSERT)
        add_step(merger, merger->write->op == WRITE_INSERT ? STEP_INSERT : STEP_DELETE);
    else if (merger->part->table->has_exact_keys)
        add_change(merger, STEP_UPSERT);
    else
        add_step(merger, STEP_UPSERT);
}

static const struct cell *known_value(const struct merger *merger, unsigned column)
{
    static const struct cell unknown = {.form = CELL_UNKNOWN};
    int slot = merger->part->slots[column];
    return slot >= 0 && merger->row->values ? &merger->row->values[slot] : &unknown;
}

/* Turns each step or extreme on a known number into the result. Returns why the server would refuse one, or
 * NULL. */
static const char *work_out_totals(struct merger *merger, bool is_new_row)
{
    for (struct cell *cell = merger->cells; cell < merger->cells + merger->write->cell_count; cell++) {
        if (cell->change == WRITE_SET)
            continue;
        const struct column *column = &merger->part->table->columns[cell->column];
        const struct cell *known = known_value(merger, cell->column);
        if (!is_new_row && known->form == CELL_UNKNOWN)
            continue;
        bool is_added = cell_is_added(cell);
        if (!is_added && !is_new_row)
            *cell = follow(known, *cell);
        cell->column = (uint16_t)column->rank;
        cell->change = WRITE_SET;
        if (!is_added || cell->form != CELL_UNITS)
            continue;
        units_t start = !is_new_row && known->form == CELL_UNITS ? known->units : 0, total;
        if (__builtin_add_overflow(start, cell->units, &total) || total < column->least ||
            total > column->most)
            return arena_format(merger->run->reasons, "column %s: the total would be out of range for %s",
                                column->catalog->name, column->catalog->declared_type);
        cell->units = total;
    }
    return NULL;
}

static void remember_values(struct merger *merger, bool is_new_row)
{
    struct row *row = merger->row;
    row->exists = true;
    if (is_new_row)
        row->values = ARENA_NEW(merger->run->arena, struct cell, merger->part->tracked_count);
    for (const struct cell *cell = merger->cells; cell < merger->cells + merger->write->cell_count; cell++) {
        if (merger->part->slots[cell->column] >= 0 && cell->change == WRITE_SET)
            row->values[merger->part->slots[cell->column]] = *cell;
    }
}

static void merge_onto_row(struct merger *merger)
{
    struct write *write = merger->write;
    const struct cell *version = write->version ? known_value(merger, write->version->column) : NULL;
    const char *reason = NULL;
    if (write->op == WRITE_INSERT) {
        *write->table->key_checks_left = KEY_CHECKS_AFTER_DUPLICATE;
        write_refuse(write, "Duplicate entry: a row with that key exists already");
    } else if (version && version->form != CELL_NULL && cell_compare(write->version, version) <= 0) {
        write->outcome = OUTCOME_STALE;
    } else if (write->op == WRITE_DELETE) {
        add_step(merger, STEP_DELETE);
        merger->row->exists = false;
    } else if ((reason = work_out_totals(merger, false))) {
        write_refuse(write, reason);
    } else {
        add_change(merger, STEP_UPDATE);
        remember_values(merger, false);
    }
}

/* Returns false if it can't tell the outcome. An INSERT is always safe to try: if the row is there after all,
 * the run fails. */
static bool merge_onto_nothing(struct merger *merger)
{
    struct write *write = merger->write;
    struct run_table *part = merger->part;
    if (write->op == WRITE_DELETE)
        return !part->may_have_unseen_rows;
    const char *reason = write->op == WRITE_UPDATE ? REASON_NO_ROW
                         : !write->is_complete     ? write_explain_incomplete(write, merger->run->reasons)
                         : merger->row             ? work_out_totals(merger, true)
                                                   : NULL;
    if (reason) {
        write_refuse(write, reason);
        return !part->may_have_unseen_rows;
    }
    add_step(merger, STEP_INSERT);
    if (merger->row)
        remember_values(merger, true);
    part->may_have_unseen_rows |=
        !merger->row || !(part->table->has_exact_keys || part->has_distinct_new_keys);
    return true;
}

static void save(struct merger *merger, void *place, size_t size)
{
    struct saved *saved = arena_allocate(&merger->saved_arena, sizeof *saved + size);
    *saved = (struct saved){merger->saved, place, size};
    memcpy(saved->bytes, place, size);
    merger->saved = saved;
}

/* All that a write can change, apart from the list of steps and flags that only make us more careful. */
static void save_row(struct merger *merger, struct row *row)
{
    save(merger, row, sizeof *row);
    if (row->values)
        save(merger, row->values, merger->part->tracked_count * sizeof(struct cell));
    if (row->last_step) {
        save(merger, row->last_step, sizeof(struct step));
        save(merger, row->last_step->cells, row->last_step->cell_count * sizeof(struct cell));
    }
}

static bool merge_write(struct merger *merger, size_t index)
{
    struct write *write = merger->write = &merger->run->writes[index];
    if (write_settle_early(write))
        return true;
    struct row *row = merger->run->rows_by_write[index];
    merger->row = row && row->same_as ? row->same_as : row;
    merger->part = merger->run->tables_by_write[index];
    memcpy(merger->cells, write->cells, write->cell_count * sizeof(struct cell));
    write->outcome = OUTCOME_APPLIED;
    bool exists = merger->row && merger->row->exists;
    if (write_is_superseded(write) && (write->op == WRITE_INSERT || !exists)) {
        write->outcome = OUTCOME_STALE;
        return write->op == WRITE_INSERT || !merger->part->may_have_unseen_rows;
    }
    if (merger->row && write->writes_after > 0)
        save_row(merger, merger->row);
    /* Only the server knows whether a row that it refuses uses up an AUTO_INCREMENT value. */
    if (write->takes_id && write->table->forbids_id_gaps &&
        (exists ? write->op == WRITE_INSERT
                : !write->is_certain || index >= merger->part->checked_end ||
                      (write->has_key && merger->part->may_have_unseen_rows)))
        return false;
    if (!merger->part->reads_rows)
        merge_unread(merger);
    else if (exists)
        merge_onto_row(merger);
    else
        return merge_onto_nothing(merger);
    return true;
}

/* Final steps run last, so no other step may have to follow one. */
static bool admit_step(struct merger *merger, const struct step *step)
{
    if (step->is_final) {
        step->part->has_final_steps = true;
        merger->has_final_parent |= merger->run->is_linked && step->part->has_children;
        merger->has_final_child |= step->part->table->catalog.foreign_key_count > 0;
        return true;
    }
    return !(step->previous_of_row && step->previous_of_row->is_final) &&
           !(step->is_exclusive && merger->has_final_child) &&
           !(step->is_ordered && (step->part->has_final_steps || merger->has_final_parent));
}

static void undo_group(struct merger *merger, struct step **first_step)
{
    for (const struct saved *saved = merger->saved; saved; saved = saved->earlier)
        memcpy(saved->place, saved->bytes, saved->size);
    merger->end = first_step;
    *first_step = NULL;
}

/* A group that is refused leaves no step. Returns false, having left none, if the run must end before it. */
static bool merge_group(struct merger *merger, size_t start)
{
    struct write *first = &merger->run->writes[start];
    struct step **first_step = merger->end;
    merger->saved = NULL;
    arena_reset(&merger->saved_arena);
    bool is_told = true, has_final_step = false;
    for (size_t i = start; is_told && i <= start + first->writes_after; i++) {
        struct step **added = merger->end;
        is_told = merge_write(merger, i) && (!*added || admit_step(merger, *added));
        has_final_step |= *added && (*added)->is_final;
    }
    /* Its own transaction would have used up AUTO_INCREMENT values. */
    if (first->outcome == OUTCOME_REFUSED && has_final_step) {
        first->goes_alone = true;
        is_told = false;
    }
    if (!is_told || first->outcome == OUTCOME_REFUSED)
        undo_group(merger, first_step);
    for (size_t i = 0; !is_told && i <= first->writes_after; i++)
        write_reopen(first + i);
    return is_told;
}

struct step *merge_writes(struct write_run *run)
{
    struct merger *merger = arena_allocate(run->arena, sizeof *merger);
    memset(merger, 0, offsetof(struct merger, cells));
    merger->run = run;
    merger->end = &merger->first;
    for (size_t i = 0; i < run->count; i += run->writes[i].writes_after + 1U) {
        if (!merge_group(merger, i))
            run->count = i;
    }
    arena_free(&merger->saved_arena);
    return merger->first;
}
