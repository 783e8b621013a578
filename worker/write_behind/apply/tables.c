#include "worker/write_behind/apply/tables.h"

#include <stdatomic.h>
#include <xxhash.h>

#include "common/clock.h"
#include "common/hash_table.h"
#include "common/log.h"

enum {
    MOST_KEPT_BYTES = 128 * 1024 * 1024, /* by all the flushers; past it they forget definitions */
    OWN_KEPT_BYTES = 4 * 1024 * 1024,    /* what each may keep even so */
    BYTES_PER_NAME = 48,                 /* in a hash table, which no arena counts */
    LONGEST_KEEP_MS =
        5 * 60 * 1000, /* a change of grants can show or hide triggers, and alters no definition */
};

struct kept_table {
    struct table table;
    XXH64_hash_t fingerprint;
    int64_t read_ms;
    size_t size;
    struct arena arena;
};

struct tables {
    const struct apply_settings *settings;
    const char *default_database;
    GHashTable *kept; /* by database.table */
    size_t kept_bytes;

    /* For one transaction. */
    size_t bytes_read;
    GHashTable *lookups; /* by struct text: each spelling of a name, and its full form */
    struct text last_name;
    const struct table_lookup *last;
    struct arena arena;
};

static atomic_size_t all_kept_bytes;

static void free_kept(void *object)
{
    struct kept_table *kept = object;
    all_kept_bytes -= kept->size;
    arena_free(&kept->arena);
    g_free(kept);
}

struct tables *tables_new(const struct apply_settings *settings, const char *default_database)
{
    struct tables *tables = g_new0(struct tables, 1);
    tables->settings = settings;
    tables->default_database = default_database;
    tables->kept = string_table_new(free_kept);
    tables->lookups = g_hash_table_new(text_key_hash, text_key_equal);
    return tables;
}

void tables_free(struct tables *tables)
{
    g_hash_table_unref(tables->kept);
    g_hash_table_unref(tables->lookups);
    arena_free(&tables->arena);
    g_free(tables);
}

void tables_start_transaction(struct tables *tables)
{
    g_hash_table_remove_all(tables->lookups);
    tables->last = NULL;
    arena_reset(&tables->arena);
    tables->bytes_read = 0;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, tables->kept);
    for (void *kept; all_kept_bytes > MOST_KEPT_BYTES && tables->kept_bytes > OWN_KEPT_BYTES &&
                     g_hash_table_iter_next(&iterator, NULL, &kept);) {
        tables->kept_bytes -= ((struct kept_table *)kept)->size;
        g_hash_table_iter_remove(&iterator);
    }
}

size_t tables_transaction_bytes(const struct tables *tables)
{
    return tables->bytes_read + tables->arena.reserved;
}

/* Leaves out the next AUTO_INCREMENT value, which is no part of the definition. */
static XXH64_hash_t hash_definition(const char *definition, XXH64_hash_t seed)
{
    const char *options = strstr(definition, "\n)");
    const char *counter = options ? strstr(options, " AUTO_INCREMENT=") : NULL;
    g_autoptr(GString) kept = g_string_new(definition);
    if (counter)
        g_string_erase(kept, counter - definition, (gssize)(1 + strcspn(counter + 1, " \n")));
    return XXH3_64bits_withSeed(kept->str, kept->len, seed);
}

struct definition {
    const char *sql;
    XXH64_hash_t fingerprint;
};

/* The SELECT makes any ALTER or CREATE TRIGGER wait for the end of this transaction. */
static bool read_definition(struct mysql_connection *connection, const char *database, const char *name,
                            struct definition *definition, struct arena *arena, struct error *error)
{
    g_autoptr(GString) sql = g_string_new(NULL);
    g_autoptr(GArray) results = g_array_new(false, false, sizeof(struct mysql_result));
    sql_append(sql, "SELECT 1 FROM %n.%n LIMIT 0;SHOW CREATE TABLE %n.%n;", database, name, database, name);
    sql_append(sql, MYSQL_SQL_TRIGGER_COUNT, database, name);
    if (!mysql_connection_send(connection, sql_text(sql), results, arena, error))
        return false;
    const struct mysql_result *result = (const struct mysql_result *)(void *)results->data;
    definition->sql = mysql_result_string(&result[1], 0, 1);
    definition->fingerprint =
        hash_definition(definition->sql, (XXH64_hash_t)mysql_result_integer(&result[2], 0, 0));
    return true;
}

static size_t measure(const struct kept_table *kept)
{
    size_t names = 2 * kept->table.column_count;
    for (size_t i = 0; i < kept->table.column_count; i++)
        names += kept->table.columns[i].members ? g_hash_table_size(kept->table.columns[i].members) : 0;
    return sizeof *kept + kept->arena.reserved + names * BYTES_PER_NAME;
}

/* Whether a new row has its parents can be asked only with a grant on their tables. */
static bool try_parents(struct mysql_connection *connection, struct table *table, struct error *error)
{
    for (size_t i = 0; table->forbids_id_gaps && i < table->catalog.foreign_key_count; i++) {
        const struct mysql_foreign_key *link = &table->catalog.foreign_keys[i];
        if (mysql_connection_run(connection, error, "SELECT * FROM %n.%n LIMIT 0", link->parent_database,
                                 link->parent_table))
            continue;
        if (mysql_failure_is_passing(mysql_connection_failure(connection)))
            return false;
        table->may_refuse_new_rows = true;
    }
    return true;
}

static struct kept_table *read_table(struct mysql_connection *connection, const char *database,
                                     const char *name, const struct table_settings *settings,
                                     const struct definition *definition, enum mysql_failure *failure,
                                     struct error *error)
{
    struct kept_table *kept = g_new0(struct kept_table, 1);
    struct mysql_result storage;
    bool is_read =
        mysql_catalog_read_table(connection, database, name, &kept->table.catalog, &kept->arena, error) &&
        mysql_connection_query(connection, &storage, &kept->arena, error,
                               "SELECT ROW_FORMAT, @@innodb_page_size FROM information_schema.TABLES "
                               "WHERE TABLE_SCHEMA = %t AND TABLE_NAME = %t",
                               database, name);
    bool is_unsuited = is_read && !table_prepare(&kept->table, settings, &kept->arena, error);
    if (!is_read || is_unsuited || !try_parents(connection, &kept->table, error)) {
        *failure = is_unsuited ? MYSQL_FAILURE_OTHER : mysql_connection_failure(connection);
        free_kept(kept);
        return NULL;
    }
    if (storage.row_count > 0)
        table_note_storage(&kept->table, definition->sql, mysql_result_string(&storage, 0, 0),
                           mysql_result_integer(&storage, 0, 1));
    kept->fingerprint = definition->fingerprint;
    kept->read_ms = clock_monotonic_ms();
    kept->size = measure(kept);
    all_kept_bytes += kept->size;
    return kept;
}

static bool hides_triggers(const struct kept_table *kept)
{
    return kept && kept->table.has_triggers && kept->table.catalog.triggers == MYSQL_TRIGGERS_HIDDEN;
}

static void keep(struct tables *tables, const char *name, struct kept_table *kept)
{
    const struct kept_table *replaced = g_hash_table_lookup(tables->kept, name);
    tables->kept_bytes += kept->size - (replaced ? replaced->size : 0);
    tables->bytes_read += kept->size;
    if (hides_triggers(kept) && !hides_triggers(replaced))
        log_warning("writes to %s are not merged: without the TRIGGER privilege, its triggers are hidden; "
                    "grant that, or set assume_no_triggers",
                    name);
    g_hash_table_insert(tables->kept, g_strdup(name), kept);
}

/* A name that only a message vouches for must not be able to stop its source for good. */
static bool may_be_invented(const struct tables *tables, const struct mysql_connection *connection,
                            const struct table_settings *settings, const char *name)
{
    enum mysql_failure failure = mysql_connection_failure(connection);
    return strchr(settings->pattern, '*') && !mysql_failure_is_passing(failure) &&
           !mysql_failure_is_of_server(mysql_connection_error_code(connection)) &&
           (failure == MYSQL_FAILURE_MISSING || !g_hash_table_contains(tables->kept, name));
}

static bool look_up(struct tables *tables, struct mysql_connection *connection, const char *database,
                    const char *name, const struct table_settings *settings, struct table_lookup *lookup,
                    struct error *error)
{
    struct definition definition = {0};
    lookup->state = TABLE_FAILED;
    if (!read_definition(connection, database, name, &definition, &tables->arena, error)) {
        lookup->failure = mysql_connection_failure(connection);
        if (lookup->failure == MYSQL_FAILURE_CONFLICT)
            error_prefix(error, "writing %s", lookup->name);
        if (may_be_invented(tables, connection, settings, lookup->name))
            lookup->state = TABLE_ABSENT;
        return false;
    }
    struct kept_table *kept = g_hash_table_lookup(tables->kept, lookup->name);
    if (!kept || kept->fingerprint != definition.fingerprint ||
        clock_monotonic_ms() - kept->read_ms > LONGEST_KEEP_MS) {
        kept = read_table(connection, database, name, settings, &definition, &lookup->failure, error);
        if (!kept)
            return false;
        keep(tables, lookup->name, kept);
    }
    table_assume_references(&kept->table); /* a new foreign key doesn't show in its parent's definition */
    lookup->table = &kept->table;
    lookup->problem = kept->table.refusal;
    lookup->state = lookup->problem ? TABLE_REFUSED : TABLE_READY;
    return true;
}

static void remember(struct tables *tables, struct text name, const struct table_lookup *lookup)
{
    struct text *key = ARENA_NEW(&tables->arena, struct text, 1);
    *key = arena_copy(&tables->arena, name);
    g_hash_table_insert(tables->lookups, key, (void *)lookup);
}

static const struct table_lookup *resolve(struct tables *tables, struct mysql_connection *connection,
                                          struct text spelling)
{
    struct arena *arena = &tables->arena;
    char *copy = (char *)arena_copy(arena, spelling).data, *dot = strchr(copy, '.');
    if (dot)
        *dot = '\0';
    const char *database = dot ? copy : tables->default_database, *name = dot ? dot + 1 : copy;
    struct table_lookup *lookup = ARENA_NEW(arena, struct table_lookup, 1);
    lookup->name = arena_format(arena, "%s.%s", database, name);
    const struct table_settings *settings =
        apply_settings_find_table(tables->settings, tables->default_database, database, name);
    if (!settings) {
        lookup->state = TABLE_REFUSED;
        lookup->problem = arena_format(arena, "%s is not in write_behind.tables", lookup->name);
        return lookup;
    }
    /* Every spelling of a table must lead to one struct, or its rows would be taken for different ones. */
    if (mysql_connection_server(connection)->folds_table_names) {
        g_autofree char *folded = g_utf8_strdown(lookup->name, -1);
        lookup->name = arena_copy(arena, text_from(folded)).data;
    }
    /* No message can spell a name with a leading dot. */
    struct text full_name = text_from(arena_format(arena, ".%s", lookup->name));
    const struct table_lookup *earlier = g_hash_table_lookup(tables->lookups, &full_name);
    if (earlier)
        return earlier;
    struct error error;
    if (!look_up(tables, connection, database, name, settings, lookup, &error))
        lookup->problem = arena_copy(arena, text_from(error.message)).data;
    remember(tables, full_name, lookup);
    return lookup;
}

const struct table_lookup *tables_find(struct tables *tables, struct mysql_connection *connection,
                                       struct text name)
{
    void *key, *lookup;
    if (tables->last && text_equal(name, tables->last_name))
        return tables->last;
    if (!g_hash_table_lookup_extended(tables->lookups, &name, &key, &lookup)) {
        const struct table_lookup *resolved = resolve(tables, connection, name);
        remember(tables, name, resolved);
        return resolved;
    }
    tables->last_name = *(struct text *)key;
    return tables->last = lookup;
}
