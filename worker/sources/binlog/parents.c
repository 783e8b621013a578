#include "worker/sources/binlog/parents.h"

#include "common/clock.h"

void binlog_parents_clear(struct binlog_parents *parents)
{
    arena_free(&parents->arena);
    g_clear_pointer(&parents->unexplained, g_hash_table_unref);
}

/* A hidden table's rows can't be read, so each of its updates would cost a sweep. */
static bool follows_updates(const struct table_link *link)
{
    return (link->key->acts_on_update && !link->parent->is_hidden) ||
           (link->key->acts_on_delete && link->parent->table.row_end);
}

bool binlog_parents_has(const struct binlog_parents *parents, struct text database, struct text table,
                        bool is_delete)
{
    const struct table_link *link = parents->keys ? foreign_keys_from(parents->keys, database, table) : NULL;
    while (link && !(is_delete ? link->key->acts_on_delete : follows_updates(link)))
        link = link->sibling;
    return link;
}

/* `fresh` is to be cleared, or else kept in the place of `parents`. */
static bool read_keys(const struct binlog_parents *parents, struct binlog_server *server,
                      struct binlog_parents *fresh, struct error *error)
{
    struct binlog_end end;
    int64_t began_ms = clock_monotonic_ms();
    *fresh = (struct binlog_parents){.rules = parents->rules};
    if (!binlog_server_find_end(server, &end, error) ||
        !(fresh->keys =
              foreign_keys_read(server->queries, parents->rules, FOREIGN_KEYS_LINKS, &fresh->arena, error))) {
        binlog_parents_clear(fresh);
        return false;
    }
    foreign_keys_report_hidden(fresh->keys, &server->settings);
    fresh->read_until = end.offset;
    fresh->due_ms = began_ms + fresh->keys->lifetime_ms;
    return true;
}

bool binlog_parents_refresh(struct binlog_parents *parents, struct binlog_server *server, int64_t offset,
                            bool *has_changed, struct error *error)
{
    *has_changed = false;
    if (parents->unexplained) {
        if (offset < parents->explained_by)
            return true;
        *has_changed = g_hash_table_size(parents->unexplained) > 0;
        g_clear_pointer(&parents->unexplained, g_hash_table_unref);
        return true;
    }
    if (!parents->rules || clock_monotonic_ms() < parents->due_ms || offset < parents->doubted_until)
        return true;
    struct binlog_parents fresh;
    if (!read_keys(parents, server, &fresh, error))
        return false;
    bool differs = parents->keys && fresh.keys->digest != parents->keys->digest;
    if (differs && parents->doubted_until == 0) { /* the DDL may be in what has yet to be read */
        struct binlog_end end;
        binlog_parents_clear(&fresh);
        if (!binlog_server_find_end(server, &end, error))
            return false;
        parents->doubted_until = end.offset;
        return true;
    }
    *has_changed = differs && fresh.keys->parents->len > 0;
    binlog_parents_clear(parents);
    *parents = fresh;
    return true;
}

/* With an empty `table`, it is how the names of all the database's tables start. */
static char *name_table(struct text database, struct text table)
{
    g_autofree char *name =
        g_strdup_printf("%zu %.*s%.*s", database.size, TEXT_FORMAT(database), TEXT_FORMAT(table));
    return g_ascii_strdown(name, -1);
}

static void note_change(void *context, const struct mysql_table *table)
{
    struct binlog_parents *parents = context;
    if (!parents->unexplained)
        parents->unexplained = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_hash_table_add(parents->unexplained, name_table(text_from(table->database), text_from(table->name)));
}

/* The reading may also show changes that weren't logged, whose rows have been passed over. */
static bool read_after_ddl(struct binlog_parents *parents, struct binlog_server *server, struct error *error)
{
    struct binlog_parents fresh;
    struct binlog_end end;
    if (!read_keys(parents, server, &fresh, error) || !binlog_server_find_end(server, &end, error)) {
        binlog_parents_clear(&fresh);
        return false;
    }
    fresh.unexplained = g_steal_pointer(&parents->unexplained);
    fresh.explained_by = parents->explained_by;
    if (parents->keys && parents->keys->digest != fresh.keys->digest) {
        foreign_keys_visit_changed(parents->keys, fresh.keys, note_change, &fresh);
        fresh.explained_by = end.offset;
    }
    binlog_parents_clear(parents);
    *parents = fresh;
    return true;
}

/* An ALTER that adds an index, say, doesn't account for its table's new foreign key. */
static bool may_change_keys(struct text statement, const struct table_change *change)
{
    if (change->drops_constraint || (change->kind != TABLE_REDEFINED && change->kind != TABLE_REWRITTEN))
        return true;
    g_autofree char *words = g_ascii_strdown(statement.data, (gssize)statement.size);
    return strstr(words, "references") || strstr(words, "versioning");
}

static int starts_with(void *name, void *value, void *start)
{
    (void)value;
    return g_str_has_prefix(name, start);
}

bool binlog_parents_take_ddl(struct binlog_parents *parents, struct binlog_server *server, int64_t offset,
                             struct text statement, const struct table_change *change, bool is_alone,
                             struct error *error)
{
    struct text database = change->database, table = change->table;
    bool is_outdated = parents->rules && offset > parents->read_until &&
                       foreign_keys_depend_on(parents->keys, parents->rules, database, table) &&
                       !(is_alone && parents->keys && table.size > 0 &&
                         foreign_keys_fit_table(parents->keys, server->queries, database, table));
    if (is_outdated && !read_after_ddl(parents, server, error))
        return false;
    if (!parents->unexplained || !may_change_keys(statement, change))
        return true;
    g_autofree char *name = name_table(database, table);
    if (table.size > 0)
        g_hash_table_remove(parents->unexplained, name);
    else
        g_hash_table_foreach_remove(parents->unexplained, starts_with, name);
    return true;
}
