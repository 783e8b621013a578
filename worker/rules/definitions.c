#include "worker/rules/definitions.h"

#include "common/hash_table.h"
#include "common/sql/name.h"
#include "worker/changes/names.h"

enum {
    MOST_BYTES = 16 * 1024 * 1024,
    CLOCK_MARGIN_MS = 2000,
    TIME_GRAIN_MS = 1000, /* no ALTER of a column comes before its creation, even in the same second */
};

struct known_column {
    struct column_definition definition;
    int64_t since_ms; /* it held by then */
};

/* What has been seen of the ALTERs of a table's copy. */
enum copy_state { COPY_UNSEEN, COPY_CREATED, COPY_HARMLESS, COPY_SUSPECT };

struct known_table {
    GHashTable *columns; /* by name, in lower case */
    enum copy_state copy;
    bool has_new_character_set; /* its default has changed since its columns were made */
};

static char *name_table(struct text database, struct text table)
{
    return g_strdup_printf("%zu:%.*s%.*s", database.size, TEXT_FORMAT(database), TEXT_FORMAT(table));
}

/* A copy counts as the table that it will replace. */
static struct known_table *find_table(const struct definitions *definitions, struct text database,
                                      struct text table)
{
    g_autofree char *name = name_table(database, name_of_original_table(table));
    return definitions->tables ? g_hash_table_lookup(definitions->tables, name) : NULL;
}

static struct known_table *add_table(struct definitions *definitions, struct text database, struct text table)
{
    if (definitions->arena.reserved > MOST_BYTES)
        definitions_forget(definitions);
    struct known_table *known = find_table(definitions, database, table);
    if (known)
        return known;
    if (!definitions->tables)
        definitions->tables = string_table_new(NULL);
    known = ARENA_NEW(&definitions->arena, struct known_table, 1);
    known->columns = ARENA_ADOPT(&definitions->arena, string_table_new(NULL), g_hash_table_unref);
    g_hash_table_insert(definitions->tables, name_table(database, name_of_original_table(table)), known);
    return known;
}

static const struct known_column *find_column(const struct known_table *table, struct text column)
{
    g_autofree char *name = g_ascii_strdown(column.data, (gssize)column.size);
    return table ? g_hash_table_lookup(table->columns, name) : NULL;
}

static void set_column(struct definitions *definitions, struct known_table *table, struct text column,
                       struct column_definition definition, int64_t since_ms)
{
    struct known_column *known = ARENA_NEW(&definitions->arena, struct known_column, 1);
    definition.type = arena_copy(&definitions->arena, definition.type);
    if (definition.character_set.size > 0)
        definition.character_set = arena_copy(&definitions->arena, definition.character_set);
    *known = (struct known_column){definition, since_ms};
    g_hash_table_insert(table->columns, g_ascii_strdown(column.data, (gssize)column.size), known);
}

static int64_t or_never(int64_t time_ms)
{
    return time_ms > 0 ? time_ms : INT64_MAX;
}

void definitions_learn(struct definitions *definitions, struct text database, struct text table,
                       const struct table_types *types, int64_t changed_at_ms)
{
    if (name_is_ghost_table(table))
        return;
    struct known_table *known = add_table(definitions, database, table);
    for (size_t i = 0; i < types->count; i++) {
        if (types->definitions[i].type.size > 0 && !find_column(known, types->names[i]))
            set_column(definitions, known, types->names[i], types->definitions[i], or_never(changed_at_ms));
    }
}

/* What is known may date from after the ALTER, as in a backlog or a redo. So a definition that equals the new
 * one proves nothing unless it is older. One from a later ALTER that narrows the column can make this one
 * look harmless, but then that one is swept. */
static bool shows_harmless(const struct known_column *old, const struct column_definition *new,
                           int64_t changed_at_ms)
{
    if (!column_definition_keeps_values(&old->definition, new))
        return false;
    struct column_definition retyped = old->definition;
    retyped.type = new->type;
    return old->since_ms < changed_at_ms || !column_definition_keeps_values(&retyped, &old->definition);
}

static const struct column_definition *find_in_catalog(const struct table_types *catalog, struct text column)
{
    for (size_t i = 0; catalog && i < catalog->count; i++) {
        if (name_equal(catalog->names[i], column))
            return &catalog->definitions[i];
    }
    return NULL;
}

static bool is_harmless(const struct known_table *table, const struct column_change *column,
                        const struct table_types *catalog, int64_t changed_at_ms)
{
    if (column->is_added)
        return true;
    const struct column_definition *listed = find_in_catalog(catalog, column->name);
    /* Rows don't show a character set, so there the catalog outranks them. */
    if (listed && !listed->inherits_character_set && column->definition.inherits_character_set)
        return false;
    const struct known_column *known = find_column(table, column->name);
    return (known && shows_harmless(known, &column->definition, changed_at_ms)) ||
           (listed && shows_harmless(&(struct known_column){*listed, catalog->read_at_ms + CLOCK_MARGIN_MS},
                                     &column->definition, changed_at_ms));
}

/* A column that is redefined without a character set takes the table's default, which may be a new one. */
static bool takes_new_character_set(const struct known_table *table, const struct table_change *change,
                                    const struct column_change *column)
{
    return !column->is_added && (change->sets_character_set || (table && table->has_new_character_set)) &&
           column_definition_takes_default_character_set(&column->definition);
}

static bool rewrites(const struct known_table *table, const struct table_change *change,
                     const struct table_types *catalog, int64_t changed_at_ms)
{
    for (const struct column_change *column = change->columns; column; column = column->next) {
        if (takes_new_character_set(table, change, column) ||
            !is_harmless(table, column, catalog, changed_at_ms))
            return true;
    }
    return change->kind == TABLE_REWRITTEN;
}

bool definitions_suspect(const struct definitions *definitions, const struct table_change *change,
                         const struct table_types *catalog, int64_t changed_at_ms)
{
    const struct known_table *table = find_table(definitions, change->database, change->table);
    if (change->kind == TABLE_MIGRATED)
        return !table || table->copy != COPY_HARMLESS;
    return !name_is_ghost_table(change->table) && rewrites(table, change, catalog, changed_at_ms);
}

/* The tools fill the copy with INSERT IGNORE, so a new unique key drops rows. */
static void apply_to_copy(struct known_table *table, const struct table_change *change,
                          const struct table_types *catalog, int64_t changed_at_ms)
{
    if (change->kind == TABLE_CREATED)
        table->copy = COPY_CREATED;
    else if (change->kind == TABLE_REPLACED)
        table->copy = COPY_UNSEEN;
    else if (change->adds_unique_key || rewrites(table, change, catalog, changed_at_ms))
        table->copy = COPY_SUSPECT;
    else if (table->copy == COPY_CREATED)
        table->copy = COPY_HARMLESS;
}

void definitions_apply(struct definitions *definitions, const struct table_change *change,
                       const struct table_types *catalog, int64_t changed_at_ms)
{
    if (change->table.size == 0) {
        definitions_forget(definitions);
        return;
    }
    struct known_table *table = add_table(definitions, change->database, change->table);
    if (change->kind == TABLE_CREATED && !name_is_ghost_table(change->table))
        table->has_new_character_set = false;
    table->has_new_character_set |= change->sets_character_set;
    if (name_is_ghost_table(change->table)) {
        if (name_is_table_copy(change->table))
            apply_to_copy(table, change, catalog, changed_at_ms);
        return;
    }
    if (change->kind == TABLE_MIGRATED)
        table->copy = COPY_UNSEEN;
    if (change->kind != TABLE_REDEFINED)
        g_hash_table_remove_all(table->columns);
    for (const struct column_change *column = change->columns; column; column = column->next)
        set_column(definitions, table, column->name, column->definition,
                   column->is_added ? changed_at_ms - TIME_GRAIN_MS : or_never(changed_at_ms));
}

void definitions_forget(struct definitions *definitions)
{
    g_clear_pointer(&definitions->tables, g_hash_table_destroy);
    arena_free(&definitions->arena);
}
