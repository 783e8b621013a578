#include "worker/rules/foreign_keys.h"

#include "common/clock.h"
#include "common/hash_table.h"
#include "common/mysql/definition.h"
#include "common/problems.h"
#include "common/sql/name.h"

enum { TABLES_PER_QUERY = 50, LIFETIME_PER_COST = 100 };

struct table_name {
    struct text database, table;
};

struct key_reading {
    struct mysql_connection *connection;
    struct foreign_keys *keys;
    enum foreign_keys_detail detail;
    GQueue unread; /* the tables whose foreign keys have yet to be followed */
    struct arena *arena;
    struct error *error;
};

static unsigned hash_name(const void *key)
{
    const struct table_name *name = key;
    unsigned hash = (unsigned)name->database.size;
    for (size_t i = 0; i < name->table.size; i++)
        hash = hash * 31 + (unsigned char)g_ascii_tolower(name->table.data[i]);
    for (size_t i = 0; i < name->database.size; i++)
        hash = hash * 31 + (unsigned char)g_ascii_tolower(name->database.data[i]);
    return hash;
}

static int equal_names(const void *left_key, const void *right_key)
{
    const struct table_name *left = left_key, *right = right_key;
    return name_equal(left->table, right->table) && name_equal(left->database, right->database);
}

const struct table_link *foreign_keys_from(const struct foreign_keys *keys, struct text database,
                                           struct text table)
{
    return keys->parents->len > 0
               ? g_hash_table_lookup(keys->by_parent, &(struct table_name){database, table})
               : NULL;
}

static bool has_rule(const struct rule_settings *rules, struct text database, struct text table)
{
    for (size_t i = 0; i < rules->rules.count; i++) {
        if (!rules_at(rules, i)->allows_cascades && rule_matches_table(rules_at(rules, i), database, table))
            return true;
    }
    return false;
}

bool foreign_keys_concern_rule(const struct rule *rule, const struct mysql_table *table)
{
    return !rule->allows_cascades &&
           rule_matches_table(rule, text_from(table->database), text_from(table->name));
}

static bool has_rule_in(const struct rule_settings *rules, struct text database)
{
    for (size_t i = 0; i < rules->rules.count; i++) {
        if (name_matches(rules_at(rules, i)->pattern.database, database))
            return true;
    }
    return false;
}

bool foreign_keys_lead_to(const struct foreign_keys *keys, struct text database, struct text table)
{
    for (unsigned i = 0; i < keys->parents->len; i++) {
        for (const struct table_link *link = keys->parents->pdata[i]; link; link = link->sibling) {
            if (name_equal(text_from(link->child->table.name), table) &&
                name_equal(text_from(link->child->table.database), database))
                return true;
        }
    }
    return false;
}

bool foreign_keys_depend_on(const struct foreign_keys *keys, const struct rule_settings *rules,
                            struct text database, struct text table)
{
    if (!keys || keys->are_logged)
        return !keys;
    return table.size == 0 ? has_rule_in(rules, database)
                           : has_rule(rules, database, table) || foreign_keys_from(keys, database, table);
}

static const char *join_names(const char *database, const char *name, struct arena *arena)
{
    return arena_format(arena, "%zu %s%s", strlen(database), database, name);
}

static struct linked_table *find_table(struct key_reading *reading, const char *database, const char *name)
{
    const char *both = join_names(database, name, reading->arena);
    struct linked_table *table = g_hash_table_lookup(reading->keys->tables, both);
    if (table)
        return table;
    table = ARENA_NEW(reading->arena, struct linked_table, 1);
    table->table.database = arena_copy(reading->arena, text_from(database)).data;
    table->table.name = arena_copy(reading->arena, text_from(name)).data;
    g_hash_table_insert(reading->keys->tables, (char *)both, table);
    g_queue_push_tail(&reading->unread, table);
    return table;
}

static void add_link(struct key_reading *reading, const struct linked_table *child,
                     const struct mysql_foreign_key *key)
{
    struct table_name *name = ARENA_NEW(reading->arena, struct table_name, 1);
    *name = (struct table_name){text_from(key->parent_database), text_from(key->parent_table)};
    struct table_link *link = ARENA_NEW(reading->arena, struct table_link, 1);
    *link =
        (struct table_link){find_table(reading, key->parent_database, key->parent_table), child, .key = key};
    struct table_link *first = g_hash_table_lookup(reading->keys->by_parent, name);
    if (first) {
        link->sibling = first->sibling;
        first->sibling = link;
    } else {
        g_hash_table_insert(reading->keys->by_parent, name, link);
        g_ptr_array_add(reading->keys->parents, link);
    }
}

static bool cascades(const struct mysql_foreign_key *key)
{
    return key->acts_on_delete || key->acts_on_update;
}

static unsigned digest_links(const struct mysql_table *table)
{
    AUTO_ARENA(arena);
    unsigned digest = 0;
    for (size_t i = 0; i < table->foreign_key_count; i++) {
        const struct mysql_foreign_key *key = &table->foreign_keys[i];
        if (cascades(key))
            digest += g_str_hash(arena_format(&arena, "%s.%s %s %s.%s %d%d%d%d", table->database, table->name,
                                              key->name, key->parent_database, key->parent_table,
                                              key->acts_on_delete, key->nulls_on_delete, key->acts_on_update,
                                              key->nulls_on_update));
    }
    return digest + (table->row_end ? 2 : 0);
}

/* `definition` is from SHOW CREATE TABLE, or NULL if that was refused. */
static bool follow_keys(struct key_reading *reading, struct linked_table *linked, const char *definition)
{
    struct mysql_table *table = &linked->table;
    if (definition && reading->detail == FOREIGN_KEYS_WHOLE &&
        !mysql_catalog_read_indexes(reading->connection, table->database, table->name, table, reading->arena,
                                    reading->error))
        return false;
    if (definition)
        mysql_definition_parse(definition, table, reading->arena);
    linked->is_hidden = !definition;
    linked->digest = digest_links(table) + linked->is_hidden;
    reading->keys->digest += linked->digest;
    table_types_reserve(&linked->types, table->column_count, reading->arena);
    for (size_t i = 0; i < table->column_count; i++)
        table_types_declare(&linked->types, text_from(table->columns[i].name),
                            text_from(table->columns[i].declared_type), reading->arena);
    for (size_t i = 0; i < table->foreign_key_count; i++) {
        if (cascades(&table->foreign_keys[i]))
            add_link(reading, linked, &table->foreign_keys[i]);
    }
    return true;
}

/* Asks about many of the unread tables in one request, which ends at the first that is refused. */
static bool follow_next_tables(struct key_reading *reading, const struct rule_settings *rules)
{
    AUTO_ARENA(scratch);
    g_autoptr(GString) sql = g_string_new(NULL);
    unsigned count = 0;
    for (const GList *link = reading->unread.head; link && count < TABLES_PER_QUERY;
         link = link->next, count++) {
        const struct mysql_table *table = &((const struct linked_table *)link->data)->table;
        sql_append(sql, "%sSHOW CREATE TABLE %n.%n", count > 0 ? "; " : "", table->database, table->name);
    }
    g_autoptr(GArray) results = g_array_new(false, false, sizeof(struct mysql_result));
    bool is_refused =
        !mysql_connection_send(reading->connection, sql_text(sql), results, &scratch, reading->error);
    enum mysql_failure failure = mysql_connection_failure(reading->connection);
    if (is_refused && mysql_failure_is_passing(failure))
        return false;
    for (unsigned i = 0; i < MIN(count, results->len + 1); i++) {
        struct linked_table *linked = g_queue_pop_head(&reading->unread);
        const char *definition =
            i < results->len ? mysql_result_string(&g_array_index(results, struct mysql_result, i), 0, 1)
                             : NULL;
        linked->has_rule = has_rule(rules, text_from(linked->table.database), text_from(linked->table.name));
        linked->is_missing = !definition && failure == MYSQL_FAILURE_MISSING;
        if (!follow_keys(reading, linked, definition))
            return false;
    }
    return true;
}

/* MariaDB shows no actions to an account that may only select, so this only tells which tables to read. */
static bool find_children_among(struct key_reading *reading, const char *database, GString *names)
{
    AUTO_ARENA(scratch);
    struct mysql_result rows = {0};
    if (names->len > 0 &&
        !mysql_connection_query(
            reading->connection, &rows, &scratch, reading->error,
            "SELECT TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE WHERE "
            "TABLE_SCHEMA = %t AND TABLE_NAME IN (%s) AND REFERENCED_TABLE_NAME IS NOT NULL",
            database, names->str))
        return false;
    for (size_t row = 0; row < rows.row_count; row++)
        find_table(reading, database, mysql_result_string(&rows, row, 0));
    g_string_truncate(names, 0);
    return true;
}

static bool find_children_in(struct key_reading *reading, const struct rule_settings *rules,
                             const char *database)
{
    AUTO_ARENA(scratch);
    struct mysql_result tables;
    if (!mysql_connection_query(reading->connection, &tables, &scratch, reading->error,
                                "SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = %t",
                                database))
        return false;
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t row = 0, count = 0; row < tables.row_count; row++) {
        if (!has_rule(rules, text_from(database), mysql_result_text(&tables, row, 0)))
            continue;
        sql_append(names, names->len > 0 ? ", %t" : "%t", mysql_result_string(&tables, row, 0));
        if (++count % TABLES_PER_QUERY == 0 && !find_children_among(reading, database, names))
            return false;
    }
    return find_children_among(reading, database, names);
}

static bool read_links(struct key_reading *reading, const struct rule_settings *rules)
{
    AUTO_ARENA(scratch);
    struct mysql_result rows;
    if (!mysql_connection_query(reading->connection, &rows, &scratch, reading->error,
                                "SHOW VARIABLES WHERE Variable_name = 'innodb_native_foreign_keys'"))
        return false;
    reading->keys->are_logged =
        g_strcmp0(mysql_result_variable(&rows, "innodb_native_foreign_keys"), "OFF") == 0;
    if (reading->keys->are_logged)
        return true;
    if (!mysql_connection_query(reading->connection, &rows, &scratch, reading->error,
                                "SELECT SCHEMA_NAME FROM information_schema.SCHEMATA"))
        return false;
    for (size_t row = 0; row < rows.row_count; row++) {
        const char *database = mysql_result_string(&rows, row, 0);
        if (has_rule_in(rules, text_from(database)) && !mysql_catalog_is_system_database(database) &&
            !find_children_in(reading, rules, database) &&
            mysql_connection_failure(reading->connection) != MYSQL_FAILURE_MISSING) /* it was just dropped */
            return false;
    }
    while (reading->unread.head) {
        if (!follow_next_tables(reading, rules))
            return false;
    }
    if (!mysql_connection_query(reading->connection, &rows, &scratch, reading->error,
                                "SELECT FLOOR(UNIX_TIMESTAMP(NOW(3)) * 1000)"))
        return false;
    reading->keys->read_at_ms = mysql_result_integer(&rows, 0, 0);
    return true;
}

const struct foreign_keys *foreign_keys_read(struct mysql_connection *connection,
                                             const struct rule_settings *rules,
                                             enum foreign_keys_detail detail, struct arena *arena,
                                             struct error *error)
{
    struct foreign_keys *keys = ARENA_NEW(arena, struct foreign_keys, 1);
    keys->parents = ARENA_ADOPT(arena, g_ptr_array_new(), g_ptr_array_unref);
    keys->by_parent = arena_table_new(arena, hash_name, equal_names);
    keys->tables = arena_table_new(arena, g_str_hash, g_str_equal);
    struct key_reading reading = {connection, keys, detail, .arena = arena, .error = error};
    int64_t began_ms = clock_monotonic_ms();
    bool is_read = read_links(&reading, rules);
    keys->lifetime_ms =
        MAX(FOREIGN_KEYS_LEAST_LIFETIME_MS, LIFETIME_PER_COST * (clock_monotonic_ms() - began_ms));
    g_queue_clear(&reading.unread);
    if (!is_read && mysql_failure_is_passing(mysql_connection_failure(connection)))
        return NULL;
    if (!is_read) {
        keys->refusal = arena_copy(arena, text_from(error->message)).data;
        keys->digest++;
    }
    return keys;
}

bool foreign_keys_fit_table(const struct foreign_keys *keys, struct mysql_connection *connection,
                            struct text database, struct text table)
{
    AUTO_ARENA(arena);
    struct mysql_table now = {.database = arena_copy(&arena, database).data,
                              .name = arena_copy(&arena, table).data};
    const struct linked_table *known =
        g_hash_table_lookup(keys->tables, join_names(now.database, now.name, &arena));
    struct mysql_result rows;
    struct error unread;
    /* A linked table that isn't found is spelt in another case. */
    if (keys->refusal ||
        (!known &&
         (foreign_keys_from(keys, database, table) || foreign_keys_lead_to(keys, database, table))) ||
        !mysql_connection_query(connection, &rows, &arena, &unread, "SHOW CREATE TABLE %n.%n", now.database,
                                now.name))
        return false;
    mysql_definition_parse(mysql_result_string(&rows, 0, 1), &now, &arena);
    return digest_links(&now) == (known ? known->digest : 0);
}

void foreign_keys_visit_changed(const struct foreign_keys *before, const struct foreign_keys *after,
                                void (*visit)(void *context, const struct mysql_table *table), void *context)
{
    GHashTable *sides[] = {before->tables, after->tables};
    for (size_t i = 0; i < G_N_ELEMENTS(sides); i++) {
        GHashTableIter tables;
        g_hash_table_iter_init(&tables, sides[i]);
        for (void *name, *value; g_hash_table_iter_next(&tables, &name, &value);) {
            const struct linked_table *one = value, *other = g_hash_table_lookup(sides[1 - i], name);
            if (other ? one->digest != other->digest
                      : one->has_rule && one->table.foreign_key_count > 0 && one->digest != 0)
                visit(context, &one->table);
        }
    }
}

void foreign_keys_report_hidden(const struct foreign_keys *keys, const struct mysql_settings *account)
{
    const char *user = account->url.user ? account->url.user : "mysql";
    for (unsigned i = 0; i < keys->parents->len; i++) {
        const struct table_link *link = keys->parents->pdata[i];
        if (!link->parent->is_hidden || link->parent->is_missing)
            continue;
        problem_raise(
            "parent_hidden", user,
            "invalidate: the account %s may not see %s.%s, from which a foreign key cascades, so keys of "
            "%s.%s may go stale; grant SELECT on it, and run `cachewarden check` for any others",
            user, link->key->parent_database, link->key->parent_table, link->child->table.database,
            link->child->table.name);
        return;
    }
    problem_clear("parent_hidden", user);
}
