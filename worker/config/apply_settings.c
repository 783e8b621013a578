#include "worker/config/apply_settings.h"

#include "common/mysql/catalog.h"
#include "common/sql/name.h"
#include "common/sql/time_zone.h"

/* As the catalog matches names. */
static bool is_column(struct text name, struct text column)
{
    if (name_equal(name, column))
        return true;
    size_t ascii = 0;
    while (ascii < column.size && !(column.data[ascii] & 0x80))
        ascii++;
    if (ascii == column.size || name.size == 0 || memchr(name.data, 0, name.size))
        return false;
    g_autofree char *left = g_utf8_strdown(name.data, (gssize)name.size);
    g_autofree char *right = g_utf8_strdown(column.data, (gssize)column.size);
    return g_str_equal(left, right);
}

static bool lists_column(struct string_list columns, struct text name)
{
    for (size_t i = 0; i < columns.count; i++) {
        if (is_column(name, text_from(columns.items[i])))
            return true;
    }
    return false;
}

static bool finish_table(void *object, struct arena *arena, struct error *error)
{
    struct table_settings *table = object;
    const char *dot = strchr(table->pattern, '.');
    table->name = dot ? dot + 1 : table->pattern;
    if (dot)
        table->database =
            arena_copy(arena, (struct text){table->pattern, (size_t)(dot - table->pattern)}).data;
    if (!*table->name || dot == table->pattern || strpbrk(table->name, ".`") || *table->pattern == '`')
        return error_set(error, "write the table as database.table or table, without quotes: not \"%s\"",
                         table->pattern);
    if ((int)table->deletes == SETTING_UNSET)
        table->deletes = table->writable_columns.items ? DELETES_REFUSE : DELETES_ALLOW;
    if (!table->version_column)
        return true;
    struct text version = text_from(table->version_column);
    if (lists_column(table->key_columns, version))
        return error_set(error, "%s cannot be both the version_column and a key column", version.data);
    return !table->writable_columns.items || lists_column(table->writable_columns, version) ||
           error_set(error, "add %s to writable_columns, since every write sets the version_column",
                     version.data);
}

static bool finish(void *object, struct arena *arena, struct error *error)
{
    struct apply_settings *settings = object;
    settings->time_zone = time_zone_load(settings->time_zone_name, arena);
    const struct table_settings *tables = settings->tables.items;
    g_autoptr(GHashTable) patterns = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < settings->tables.count; i++) {
        if (!g_hash_table_add(patterns, (char *)tables[i].pattern))
            return error_set(error, "tables lists %s twice", tables[i].pattern);
    }
    return settings->tables.count > 0 ||
           error_set(error, "list the tables that messages may write in tables");
}

static const struct setting table_settings[] = {
    {SETTING("table", SETTING_STRING, struct table_settings, pattern), .required = true,
     .help = "`database.table`, or `table` in the database of the `mysql` URL. `*` is a wildcard. An exact "
             "name takes precedence over a wildcard."},
    {SETTING("key_columns", SETTING_STRING_LIST, struct table_settings, key_columns),
     .help = "The columns of a unique index, which messages give as `key` in place of the primary key."},
    {SETTING("version_column", SETTING_STRING, struct table_settings, version_column),
     .help = "A number or time column that each message must set. A message whose version is not above the "
             "row's is skipped, and `add`, `max` and `min` are refused."},
    {SETTING("writable_columns", SETTING_STRING_LIST, struct table_settings, writable_columns),
     .help =
         "The only columns that messages may change. A write to any other is a dead letter. The columns in "
         "a message's `key` need not be listed. By default, all are writable."},
    {SETTING("deletes", SETTING_CHOICE, struct table_settings, deletes),
     .choices = (const char *const[]){"allow", "refuse", NULL},
     .help = "Whether messages may delete rows. The default is `refuse` with `writable_columns`, and `allow` "
             "without."},
    {SETTING("assume_no_triggers", SETTING_BOOL, struct table_settings, assume_no_triggers),
     .fallback = "false",
     .help = "MySQL hides triggers from an account without the TRIGGER privilege, and writes are then not "
             "merged. Set this to merge them all the same. If the table does have a trigger, it will fire "
             "for merged rows, not for each message."},
    {SETTING("allow_id_gaps", SETTING_BOOL, struct table_settings, allow_id_gaps), .fallback = "false",
     .help = "By default, the worker inserts AUTO_INCREMENT rows one at a time unless it knows that MySQL "
             "will accept them all. Set this to always batch them, which is faster. A refused row then "
             "leaves a larger gap in the ids."},
    {0},
};
static const struct setting_section table_section = {sizeof(struct table_settings), table_settings,
                                                     finish_table};

static const struct setting settings[] = {
    {SETTING("tables", SETTING_SECTION_LIST, struct apply_settings, tables), .section = &table_section,
     .required = true, .help = "The tables that messages may write. A write to any other is a dead letter."},
    {SETTING("id_window", SETTING_DURATION, struct apply_settings, id_window_ms), .fallback = "24h",
     .least = "1s", .most = "365d",
     .help = "How long the worker keeps each message's `id`, as a row of `cachewarden_ids`, to skip "
             "duplicates. It keeps deleted rows' versions equally long."},
    {SETTING("schema_wait", SETTING_DURATION, struct apply_settings, schema_wait_ms), .fallback = "20s",
     .most = "1h",
     .help =
         "How long a message that names an unknown column or table waits for the ALTER or CREATE before it "
         "becomes a dead letter. Later messages of its source wait with it."},
    {SETTING("time_zone", SETTING_STRING, struct apply_settings, time_zone_name), .fallback = "UTC",
     .check = time_zone_check,
     .help = "The application's time zone, such as `Europe/Paris` or `+08:00`: that of times written without "
             "an offset, of DATETIME columns and of `CURRENT_TIMESTAMP`."},
    {0},
};

const struct setting_section apply_section = {sizeof(struct apply_settings), settings, finish};

const struct table_settings *apply_settings_find_table(const struct apply_settings *apply,
                                                       const char *default_database, const char *database,
                                                       const char *name)
{
    if (mysql_catalog_is_system_database(database) || g_ascii_strncasecmp(name, "cachewarden_", 12) == 0)
        return NULL;
    const struct table_settings *tables = apply->tables.items, *first_match = NULL;
    for (const struct table_settings *table = tables; table < tables + apply->tables.count; table++) {
        const char *table_database = table->database ? table->database : default_database;
        if (strcmp(table_database, database) == 0 && strcmp(table->name, name) == 0)
            return table;
        if (!first_match && name_matches_exactly(text_from(table_database), text_from(database)) &&
            name_matches_exactly(text_from(table->name), text_from(name)))
            first_match = table;
    }
    return first_match;
}

bool apply_settings_have_versions(const struct apply_settings *apply)
{
    const struct table_settings *tables = apply->tables.items;
    for (size_t i = 0; i < apply->tables.count; i++) {
        if (tables[i].version_column)
            return true;
    }
    return false;
}

/* A producer may repeat a key column in `set`, where it cannot change it. */
static bool is_in_key(const struct write_item *item, struct text name)
{
    DATUM_FOR_EACH (value, item->key) {
        if (is_column(value->name, name))
            return true;
    }
    return false;
}

static bool check_key(const struct table_settings *table, const struct write_item *item, struct error *error)
{
    if (!item->key || table->key_columns.count == 0)
        return true;
    bool is_exact = item->key->count == table->key_columns.count;
    for (size_t i = 0; is_exact && i < table->key_columns.count; i++)
        is_exact = is_in_key(item, text_from(table->key_columns.items[i]));
    if (is_exact)
        return true;
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < table->key_columns.count; i++)
        g_string_append_printf(names, "%s%s", i > 0 ? ", " : "", table->key_columns.items[i]);
    return error_set(error, "\"key\" must have exactly the key columns of %.*s: %s", TEXT_FORMAT(item->table),
                     names->str);
}

static bool check_version(const struct table_settings *table, const struct write_item *item,
                          struct error *error)
{
    bool is_delete = item->op == WRITE_DELETE;
    if (!table->version_column && !is_delete)
        return true;
    const struct datum *version = NULL;
    DATUM_FOR_EACH (value, item->changes[WRITE_SET]) {
        if (table->version_column && is_column(value->name, text_from(table->version_column)))
            version = value;
        else if (is_delete && !is_in_key(item, value->name))
            return error_set(error, "a delete may \"set\" only the table's version_column");
    }
    return (version ? version->kind != DATUM_NULL : is_delete) ||
           error_set(error, "\"set\" must give %s, the version_column", table->version_column);
}

bool table_settings_allow(const struct table_settings *table, const struct write_item *item,
                          struct error *error)
{
    if (item->op == WRITE_DELETE && table->deletes == DELETES_REFUSE)
        return error_set(error,
                         "deletes from %.*s are refused; its entry in write_behind.tables needs "
                         "`deletes: allow`",
                         TEXT_FORMAT(item->table));
    for (enum write_change change = 0; change < WRITE_CHANGE_COUNT; change++) {
        if (table->version_column && change != WRITE_SET && item->changes[change])
            return error_set(error,
                             "\"%s\" is refused for a table with a version_column, since a skipped message "
                             "would lose its change",
                             write_change_name(change));
        DATUM_FOR_EACH (value, table->writable_columns.items ? item->changes[change] : NULL) {
            if (!lists_column(table->writable_columns, value->name) && !is_in_key(item, value->name))
                return error_set(error, "column %.*s is not in the writable_columns of %.*s",
                                 TEXT_EXCERPT(value->name), TEXT_FORMAT(item->table));
        }
    }
    return check_key(table, item, error) && check_version(table, item, error);
}
