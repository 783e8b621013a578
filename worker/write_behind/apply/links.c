/* The foreign keys between the tables of a run. */
#include "worker/write_behind/apply/write_run.h"

static bool table_is_parent(const struct table *table, const struct mysql_foreign_key *link)
{
    return strcmp(table->catalog.name, link->parent_table) == 0 &&
           strcmp(table->catalog.database, link->parent_database) == 0;
}

static const char *fold_name(const char *database, const char *table, struct arena *arena)
{
    return arena_adopt(arena, g_utf8_strdown(arena_format(arena, "%s.%s", database, table), -1), g_free);
}

/* A server that ignores the case of names may spell a parent's otherwise than the messages do. */
static struct run_table *find_parent(const struct write_run *run, const struct mysql_foreign_key *link)
{
    const char *folded = fold_name(link->parent_database, link->parent_table, run->arena);
    struct run_table *found = NULL;
    for (struct run_table *part = run->tables; part; part = part->next) {
        if (table_is_parent(part->table, link))
            return part;
        if (strcmp(part->folded_name, folded) == 0)
            found = part;
    }
    return found;
}

static bool is_stored_as_given(const struct cell *cell)
{
    return cell && cell->fit == FIT_CERTAIN && cell->change == WRITE_SET && cell->form != CELL_NULL;
}

/* Whether the row that `parent` leaves is the one to which `child` refers. */
static bool refers_to(const struct write *child, const struct mysql_foreign_key *link,
                      const struct write *parent)
{
    if (parent->op == WRITE_DELETE || parent->version || !table_is_parent(parent->table, link))
        return false;
    for (size_t i = 0; i < link->columns.count; i++) {
        const struct column *own = table_find_column(child->table, text_from(link->columns.items[i])),
                            *other =
                                table_find_column(parent->table, text_from(link->parent_columns.items[i]));
        const struct cell *own_cell = own ? write_find_cell(child, own) : NULL,
                          *other_cell = other ? write_find_cell(parent, other) : NULL;
        if (!is_stored_as_given(own_cell) || !is_stored_as_given(other_cell) || own->class != other->class ||
            own->class == CLASS_ENUM || own->class == CLASS_FLOAT || own->scale != other->scale ||
            own->is_fixed_width != other->is_fixed_width || cell_compare(own_cell, other_cell) != 0)
            return false;
    }
    return true;
}

/* If the parent's write fails, so does the group, and the child's is never tried. */
static void find_met_links(struct write_run *run)
{
    const struct write *earliest = run->writes; /* whose row is sure to be as it left it */
    for (size_t i = 0; i < run->count; i++) {
        const struct write *write = &run->writes[i];
        struct run_table *part = run->tables_by_write[i];
        if (!part)
            continue;
        if (write->writes_before == 0 || write_reaches_children(write))
            earliest = write;
        for (size_t link = 0; link < MIN(part->table->catalog.foreign_key_count, 64); link++) {
            const struct write *parent = part->parents[link] ? part->parents[link]->latest : NULL;
            if (parent && parent >= earliest &&
                refers_to(write, &part->table->catalog.foreign_keys[link], parent))
                run->met_links_by_write[i] |= UINT64_C(1) << link;
        }
        part->latest = write;
    }
}

void links_find(struct write_run *run)
{
    bool has_links = false;
    for (struct run_table *part = run->tables; part; part = part->next)
        part->folded_name = fold_name(part->table->catalog.database, part->table->catalog.name, run->arena);
    for (struct run_table *part = run->tables; part; part = part->next) {
        const struct mysql_table *catalog = &part->table->catalog;
        part->parents = ARENA_NEW(run->arena, struct run_table *, catalog->foreign_key_count);
        for (size_t i = 0; i < catalog->foreign_key_count; i++) {
            part->parents[i] = find_parent(run, &catalog->foreign_keys[i]);
            if (part->parents[i])
                has_links = part->parents[i]->has_children = true;
        }
    }
    run->met_links_by_write = ARENA_NEW(run->arena, uint64_t, run->count);
    if (has_links)
        find_met_links(run);
}
