#include "worker/write_behind/apply/statement_packer.h"

#include "common/hash_table.h"

struct scheduler {
    struct write_run *run;
    struct statement *first, **end;
    size_t count;
    struct ordering ordering;      /* across tables, in a linked run */
    struct statement *last_delete; /* of the exclusive ones, across tables */
};

static unsigned shape_hash(const void *key)
{
    const struct step *step = key;
    unsigned hash = step->kind;
    for (unsigned i = 0; i < step->cell_count; i++)
        hash = hash * 31 + step->cells[i].column * (unsigned)WRITE_CHANGE_COUNT + step->cells[i].change;
    return hash;
}

static int shape_equal(const void *left_key, const void *right_key)
{
    const struct step *left = left_key, *right = right_key;
    return left->kind == right->kind && left->moves_stamp == right->moves_stamp &&
           left->cell_count == right->cell_count &&
           cells_have_same_shape(left->cells, right->cells, left->cell_count);
}

/* An upsert is the faster way to update rows that exist. A negative step would fail as a new row's value. */
static bool can_update_by_upsert(const struct step *step)
{
    for (unsigned i = 0; i < step->cell_count; i++) {
        if (cell_is_added(&step->cells[i]) &&
            step->part->table->columns[step->cells[i].column].catalog->is_unsigned)
            return false;
    }
    return cells_suit_upsert(step->part->table, step->cells, step->cell_count);
}

static struct statement *add_statement(struct scheduler *scheduler, struct step *step)
{
    struct statement *statement = ARENA_NEW(scheduler->run->arena, struct statement, 1);
    statement->number = scheduler->count++;
    statement->is_upsert =
        step->kind == STEP_UPSERT || (step->kind == STEP_UPDATE && can_update_by_upsert(step));
    statement->keeps_order = statement->is_upsert || step->kind == STEP_INSERT;
    *scheduler->end = statement;
    scheduler->end = &statement->next;
    g_hash_table_insert(step->part->statements, step, statement);
    return statement;
}

static bool comes_after(const struct statement *statement, const struct statement *earlier, bool may_share)
{
    return !earlier || statement->number > earlier->number || (statement == earlier && may_share);
}

static struct statement *later_of(struct statement *left, struct statement *right)
{
    return left && (!right || left->number > right->number) ? left : right;
}

/* The last statement that must not run after an ordered step. So an order can be inserted ahead of earlier
 * orders' items, since each of those is known to have its own parent. */
static struct statement *find_last_needed(const struct step *step, const struct ordering *scope)
{
    struct run_table *part = step->part;
    if (step->is_strict)
        return scope->last_ordered;
    struct statement *last = later_of(scope->last_strict, step->is_final ? NULL : part->last_referrer);
    if (run_table_orders_rows(part))
        last = later_of(last, part->ordering.last_ordered);
    for (size_t i = 0; i < part->table->catalog.foreign_key_count; i++)
        last = later_of(last, part->parents[i] ? part->parents[i]->ordering.last_ordered : NULL);
    return last;
}

static void note_ordered(const struct step *step, struct ordering *scope)
{
    struct run_table *part = step->part;
    part->ordering.last_ordered = later_of(part->ordering.last_ordered, step->statement);
    scope->last_ordered = later_of(scope->last_ordered, step->statement);
    if (step->is_strict)
        scope->last_strict = step->statement;
    for (size_t i = 0; step->kind == STEP_INSERT && i < part->table->catalog.foreign_key_count; i++) {
        if (part->parents[i] && !link_is_met(step->met_links, i))
            part->parents[i]->last_referrer = later_of(part->parents[i]->last_referrer, step->statement);
    }
}

/* A statement keeps the order of its exclusive steps, and the order of its other steps can't show. */
static bool can_join(const struct step *step, const struct statement *statement, const struct ordering *scope,
                     const struct statement *last_delete)
{
    return comes_after(statement, step->previous_of_row ? step->previous_of_row->statement : NULL,
                       statement->keeps_order || step->kind == STEP_DELETE) &&
           (!step->is_ordered || comes_after(statement, find_last_needed(step, scope), true)) &&
           comes_after(statement, last_delete, true);
}

static void place(struct scheduler *scheduler, struct step *step)
{
    struct run_table *part = step->part;
    struct ordering *scope = scheduler->run->is_linked ? &scheduler->ordering : &part->ordering;
    bool is_exclusive_delete = step->kind == STEP_DELETE && step->is_exclusive;
    struct statement *statement = g_hash_table_lookup(part->statements, step);
    if (statement && can_join(step, statement, scope, is_exclusive_delete ? scheduler->last_delete : NULL)) {
        statement->last->next = step;
    } else {
        statement = add_statement(scheduler, step);
        statement->first = step;
    }
    statement->last = step;
    step->statement = statement;
    step->next = NULL;
    if (step->is_ordered)
        note_ordered(step, scope);
    if (is_exclusive_delete)
        scheduler->last_delete = statement;
}

static int compare_keys(const void *left_item, const void *right_item)
{
    const struct step *left = *(struct step *const *)left_item, *right = *(struct step *const *)right_item;
    return cells_compare(left->cells, right->cells, left->part->table->key_count);
}

/* The server finds rows faster in the index's order. The sort is stable, so one row's steps keep theirs. */
static void sort_if_free(struct statement *statement)
{
    g_autoptr(GPtrArray) steps = g_ptr_array_new();
    for (struct step *step = statement->first; step; step = step->next) {
        if (step->is_strict || step->is_exclusive || !step->part->table->has_exact_keys ||
            (step->is_ordered && run_table_orders_rows(step->part)))
            return;
        g_ptr_array_add(steps, step);
    }
    g_ptr_array_sort(steps, compare_keys);
    struct step **link = &statement->first;
    for (unsigned i = 0; i < steps->len; i++) {
        statement->last = *link = steps->pdata[i];
        link = &statement->last->next;
    }
    *link = NULL;
}

struct statement *statement_packer_pack(struct write_run *run, struct step *steps)
{
    struct scheduler scheduler = {.run = run, .end = &scheduler.first};
    for (struct run_table *part = run->tables; part; part = part->next)
        part->statements = arena_table_new(run->arena, shape_hash, shape_equal);
    g_autoptr(GPtrArray) finals = g_ptr_array_new();
    for (struct step *step = steps, *next; step; step = next) {
        next = step->next;
        if (step->is_final)
            g_ptr_array_add(finals, step);
        else
            place(&scheduler, step);
    }
    for (unsigned i = 0; i < finals->len; i++)
        place(&scheduler, finals->pdata[i]);
    for (struct statement *statement = scheduler.first; statement; statement = statement->next)
        sort_if_free(statement);
    return scheduler.first;
}
