#include "worker/sources/binlog/parents.h"

#include "common/clock.h"

void binlog_parents_clear(struct binlog_parents *parents)
{
    arena_free(&parents->arena);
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

bool binlog_parents_take_ddl(struct binlog_parents *parents, struct binlog_server *server, int64_t offset,
                             struct text database, struct text table, bool is_alone, struct error *error)
{
    if (!parents->rules || offset <= parents->read_until ||
        !foreign_keys_depend_on(parents->keys, parents->rules, database, table) ||
        (is_alone && parents->keys && table.size > 0 &&
         foreign_keys_fit_table(parents->keys, server->queries, database, table)))
        return true;
    struct binlog_parents fresh;
    if (!read_keys(parents, server, &fresh, error))
        return false;
    binlog_parents_clear(parents);
    *parents = fresh;
    return true;
}
