#include "worker/write_behind/apply/table.h"

#include "common/hash_table.h"
#include "common/sql/type.h"
#include "common/write/message.h"

static const enum column_class classes[] = {
    [COLUMN_UNKNOWN] = CLASS_OTHER,     [COLUMN_INTEGER] = CLASS_EXACT,
    [COLUMN_DECIMAL] = CLASS_EXACT,     [COLUMN_FLOAT] = CLASS_FLOAT,
    [COLUMN_DOUBLE] = CLASS_FLOAT,      [COLUMN_BIT] = CLASS_BIT,
    [COLUMN_YEAR] = CLASS_YEAR,         [COLUMN_DATE] = CLASS_DATE,
    [COLUMN_DATETIME] = CLASS_DATETIME, [COLUMN_TIMESTAMP] = CLASS_TIMESTAMP,
    [COLUMN_TIME] = CLASS_TIME,         [COLUMN_TEXT] = CLASS_TEXT,
    [COLUMN_BINARY] = CLASS_BINARY,     [COLUMN_ENUM] = CLASS_ENUM,
    [COLUMN_SET] = CLASS_OTHER,         [COLUMN_JSON] = CLASS_JSON,
    [COLUMN_SPATIAL] = CLASS_SPATIAL,
};

static void set_range(struct column *column, int bits)
{
    const struct mysql_column *catalog = column->catalog;
    if (bits > 0) {
        bool is_signed = !catalog->is_unsigned && column->class != CLASS_BIT;
        column->most = ((units_t)1 << (bits - is_signed)) - 1;
        column->least = is_signed ? -column->most - 1 : 0;
    } else if (catalog->precision > UNITS_MOST_DIGITS) {
        column->class = CLASS_WIDE_DECIMAL;
    } else {
        column->scale = catalog->scale;
        for (int i = 0; i < catalog->precision; i++)
            column->most = column->most * 10 + 9;
        column->least = catalog->is_unsigned ? 0 : -column->most;
    }
}

static enum repertoire find_repertoire(const char *character_set)
{
    if (strcmp(character_set, "utf8mb4") == 0)
        return REPERTOIRE_UNICODE;
    if (g_str_has_prefix(character_set, "utf8"))
        return REPERTOIRE_BASIC_PLANE;
    return g_str_has_prefix(character_set, "latin") || strcmp(character_set, "ascii") == 0
               ? REPERTOIRE_ASCII
               : REPERTOIRE_UNKNOWN;
}

/* A label that the catalog shows escaped or garbled is left for the server to judge. */
static GHashTable *list_members(const struct column_type *type, struct arena *arena)
{
    GHashTable *members = arena_table_new(arena, text_key_hash, text_key_equal);
    for (const struct text *label = type->labels; label < type->labels + type->label_count; label++) {
        if (strcspn(arena_copy(arena, *label).data, "'\\?\n\r") == label->size)
            g_hash_table_add(members, (void *)label);
    }
    return members;
}

/* Only an ENUM needs its declaration, and MariaDB declares JSON as LONGTEXT. */
static void set_class(struct column *column, struct arena *arena)
{
    const struct mysql_column *catalog = column->catalog;
    const char *declaration = strcmp(catalog->type, "enum") == 0 ? catalog->declared_type : catalog->type;
    struct column_type type;
    struct error unknown;
    if (!column_type_parse(text_from(declaration), &type, arena, &unknown))
        type = (struct column_type){0};
    column->class = classes[type.kind];
    column->is_fixed_width = type.is_fixed_length;
    if (column->class == CLASS_EXACT || column->class == CLASS_BIT)
        set_range(column, column->class == CLASS_BIT ? catalog->precision : type.bits);
    if (column->class == CLASS_ENUM)
        column->members = list_members(&type, arena);
}

static const char *keep_sql(struct arena *arena, const char *format, const char *first, const char *second)
{
    g_autoptr(GString) sql = g_string_new(NULL);
    sql_append(sql, format, first, second);
    return arena_copy(arena, sql_text(sql)).data;
}

static struct text *fold_name(struct text name, struct arena *arena)
{
    g_autofree char *lower = g_utf8_strdown(name.data, (gssize)name.size);
    struct text *folded = ARENA_NEW(arena, struct text, 1);
    *folded = arena_copy(arena, text_from(lower));
    return folded;
}

static void add_column(struct table *table, const struct mysql_column *catalog, struct arena *arena)
{
    struct column *column = &table->columns[table->column_count];
    *column = (struct column){
        .catalog = catalog,
        .name = text_from(catalog->name),
        .quoted = keep_sql(arena, "%n", catalog->name, NULL),
        .traits = (catalog->is_in_expression ? TRAIT_EXPRESSION : 0) |
                  (catalog->is_set_on_update ? TRAIT_STAMP : 0),
        .rank = (unsigned)table->column_count++,
        .repertoire = find_repertoire(catalog->character_set),
        .is_required = !catalog->has_default,
    };
    set_class(column, arena);
    g_hash_table_insert(table->columns_by_name, &column->name, column);
    g_hash_table_insert(table->columns_by_name, fold_name(column->name, arena), column);
    table->required_count += column->is_required;
    table->stamp_count += catalog->is_set_on_update;
    table->stamps_only_updates |= catalog->is_set_on_update && !catalog->defaults_to_now;
    if (catalog->is_auto_increment)
        table->auto_increment = column;
}

const struct column *table_find_column(const struct table *table, struct text name)
{
    const struct column *column = g_hash_table_lookup(table->columns_by_name, &name);
    if (column || name.size == 0 || name.size > 4 * WRITE_MESSAGE_LONGEST_NAME ||
        memchr(name.data, 0, name.size))
        return column;
    g_autofree char *lower = g_utf8_strdown(name.data, (gssize)name.size);
    name = text_from(lower);
    return g_hash_table_lookup(table->columns_by_name, &name);
}

static bool names_include(struct string_list names, const char *name)
{
    for (size_t i = 0; i < names.count; i++) {
        if (g_ascii_strcasecmp(names.items[i], name) == 0)
            return true;
    }
    return false;
}

static const struct mysql_index *find_key_index(const struct mysql_table *catalog, struct string_list wanted)
{
    if (wanted.count == 0)
        return mysql_table_find_index(catalog, "PRIMARY");
    for (const struct mysql_index *index = catalog->indexes; index < catalog->indexes + catalog->index_count;
         index++) {
        bool matches = index->is_unique && !index->is_partial && index->columns.count == wanted.count;
        for (size_t i = 0; matches && i < wanted.count; i++)
            matches = names_include(wanted, index->columns.items[i]);
        if (matches)
            return index;
    }
    return NULL;
}

static void add_columns(struct table *table, const struct mysql_index *key, struct arena *arena)
{
    const struct mysql_table *catalog = &table->catalog;
    struct string_list key_names = key ? key->columns : (struct string_list){0};
    table->columns = ARENA_NEW(arena, struct column, catalog->column_count);
    table->columns_by_name = arena_table_new(arena, text_key_hash, text_key_equal);
    table->has_exact_keys = true;
    for (size_t i = 0; i < catalog->column_count; i++) {
        if (!names_include(key_names, catalog->columns[i].name))
            continue;
        add_column(table, &catalog->columns[i], arena);
        table->has_exact_keys &= table->columns[table->key_count++].class != CLASS_TEXT;
    }
    for (size_t i = 0; i < catalog->column_count; i++) {
        if (!names_include(key_names, catalog->columns[i].name))
            add_column(table, &catalog->columns[i], arena);
    }
}

/* A constraint on a computed value is one on every column that it may be computed from. */
static void mark_columns(struct table *table, struct string_list names, bool is_computed, unsigned traits)
{
    for (struct column *column = table->columns; column < table->columns + table->column_count; column++) {
        if (names_include(names, column->catalog->name)) {
            column->traits |= traits;
            is_computed |= column->catalog->is_generated;
        }
    }
    for (size_t i = 0; is_computed && i < table->column_count; i++) {
        if (table->columns[i].traits & TRAIT_EXPRESSION)
            table->columns[i].traits |= traits;
    }
}

bool table_index_may_refuse(const struct table *table, const struct mysql_index *index)
{
    return index->is_unique && (index != table->key || index->is_partial) &&
           !(table->auto_increment && names_include(index->columns, table->auto_increment->catalog->name));
}

static void mark_constrained(struct table *table, struct string_list names)
{
    for (struct column *column = table->columns; column < table->columns + table->column_count; column++) {
        if (column->is_constrained || !names_include(names, column->catalog->name))
            continue;
        column->is_constrained = true;
        table->has_constraints = true;
        table->constrained_default_count += !column->catalog->defaults_to_null;
        /* Values of the other kinds may compare in one way as we spell them, and in another once stored. */
        table->may_refuse_new_rows |= column->class != CLASS_EXACT && column->class != CLASS_TEXT &&
                                      column->class != CLASS_BINARY && column->class != CLASS_ENUM &&
                                      column->class != CLASS_DATE && column->class != CLASS_DATETIME;
    }
}

static void mark_constraints(struct table *table)
{
    const struct mysql_table *catalog = &table->catalog;
    for (size_t i = 0; i < catalog->index_count; i++) {
        const struct mysql_index *index = &catalog->indexes[i];
        bool is_other_unique = index->is_unique && (index != table->key || index->is_partial);
        table->has_other_unique |= is_other_unique;
        if (table_index_may_refuse(table, index)) {
            mark_constrained(table, index->columns);
            table->may_refuse_new_rows |= index->is_partial;
        }
        mark_columns(table, index->columns, index->is_partial,
                     TRAIT_INDEXED | (is_other_unique ? TRAIT_UNIQUE : 0));
    }
    for (size_t i = 0; i < catalog->foreign_key_count; i++) {
        const struct mysql_foreign_key *link = &catalog->foreign_keys[i];
        mark_columns(table, link->columns, false, TRAIT_FOREIGN);
        mark_constrained(table, link->columns);
        table->follows_deletes |= link->acts_on_delete || link->acts_on_update;
        table->follows_updates |= link->acts_on_update;
        table->refers_to_itself |= g_ascii_strcasecmp(link->parent_table, catalog->name) == 0;
    }
    for (const struct column *column = table->columns; column < table->columns + table->column_count;
         column++) {
        table->may_refuse_new_rows |=
            (column->traits & TRAIT_EXPRESSION) || (column->is_constrained && column->catalog->is_generated);
        if (column->traits & TRAIT_STAMP)
            table->stamp_traits |= column->traits & ~(unsigned)TRAIT_STAMP;
    }
}

void table_assume_references(struct table *table)
{
    table->is_referenced = true;
    table->referenced_traits = TRAIT_INDEXED;
}

/* No less than a value can take in its row's page. Of a long one, at most `longest` bytes stay there. */
static int64_t most_bytes_in_page(const struct column *column, int64_t longest)
{
    const struct mysql_column *catalog = column->catalog;
    if (column->class == CLASS_JSON || column->class == CLASS_SPATIAL)
        return longest;
    if (column->class != CLASS_TEXT && column->class != CLASS_BINARY)
        return catalog->precision > 0 ? catalog->precision / 2 + 2 : 16;
    bool is_short = catalog->most_bytes <= 255 && !strstr(catalog->type, "tiny");
    return is_short || column->is_fixed_width ? catalog->most_bytes + 2
                                              : MIN(catalog->most_bytes + 2, longest);
}

static bool may_outgrow_page(const struct table *table, const char *definition, const char *row_format,
                             int64_t page_size)
{
    enum { WITH_PREFIX = 790, WITHOUT_PREFIX = 42, OVERHEAD = 200, LARGEST_ROW = 16000 };
    bool is_compressed = g_ascii_strcasecmp(row_format, "compressed") == 0;
    bool keeps_prefix = !is_compressed && g_ascii_strcasecmp(row_format, "dynamic") != 0;
    const char *block = is_compressed ? g_strrstr(definition, "KEY_BLOCK_SIZE=") : NULL;
    int64_t room = MIN(page_size / 2, LARGEST_ROW);
    if (is_compressed)
        room = block ? 512 * g_ascii_strtoll(strchr(block, '=') + 1, NULL, 10) : room / 2;
    for (size_t i = 0; i < table->column_count; i++)
        room -= most_bytes_in_page(&table->columns[i], keeps_prefix ? WITH_PREFIX : WITHOUT_PREFIX);
    return room < OVERHEAD;
}

void table_note_storage(struct table *table, const char *definition, const char *row_format,
                        int64_t page_size)
{
    /* MariaDB keeps a row of history for each change, and a rollback doesn't give back a sequence's values.
     */
    table->has_triggers |= strstr(definition, "WITH SYSTEM VERSIONING") || strstr(definition, "nextval(");
    if (!may_outgrow_page(table, definition, row_format, page_size))
        return;
    /* The limit on a row's size is then like a CHECK on all its columns. */
    table->may_refuse_new_rows = true;
    for (size_t i = 0; i < table->column_count; i++)
        table->columns[i].traits |= TRAIT_EXPRESSION;
}

static bool choose_version(struct table *table, const char *name, struct error *error)
{
    table->version = table_find_column(table, text_from(name));
    if (!table->version)
        return error_set(error, "%s has no column %s, which is its version_column", table->name, name);
    if (table->version->rank < table->key_count || table->version->catalog->is_generated)
        return error_set(error, "%s cannot be the version_column of %s: it is generated, or part of the key",
                         name, table->name);
    return true;
}

bool table_prepare(struct table *table, const struct table_settings *settings, struct arena *arena,
                   struct error *error)
{
    const struct mysql_table *catalog = &table->catalog;
    table->settings = settings;
    table->key_checks_left = ARENA_NEW(arena, unsigned, 1);
    table->name = arena_format(arena, "%s.%s", catalog->database, catalog->name);
    table->quoted = keep_sql(arena, "%n.%n", catalog->database, catalog->name);
    if (!catalog->is_transactional) {
        table->refusal =
            *catalog->engine
                ? arena_format(
                      arena, "%s uses the %s engine, which has no transactions, so a write could land twice",
                      table->name, catalog->engine)
                : arena_format(arena, "%s is a view, not a table", table->name);
        return true;
    }
    const struct mysql_index *key = find_key_index(catalog, settings->key_columns);
    if (!key && settings->key_columns.count > 0)
        return error_set(error, "%s has no unique index on exactly its key_columns", table->name);
    table->key = key;
    table->key_index = key ? keep_sql(arena, "%n", key->name, NULL) : NULL;
    table->has_triggers = catalog->triggers == MYSQL_TRIGGERS_PRESENT ||
                          (catalog->triggers == MYSQL_TRIGGERS_HIDDEN && !settings->assume_no_triggers);
    add_columns(table, key, arena);
    mark_constraints(table);
    table_assume_references(table);
    table->forbids_id_gaps = table->auto_increment && !settings->allow_id_gaps;
    return !settings->version_column || choose_version(table, settings->version_column, error);
}

const char *table_describe_key(const struct table *table, struct arena *arena)
{
    const char *names = "";
    for (size_t i = 0; i < table->key_count; i++)
        names = arena_format(arena, "%s%s%s", names, i > 0 ? ", " : "", table->columns[i].catalog->name);
    return arena_format(arena, "(%s)", names);
}
