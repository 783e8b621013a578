#include "worker/sources/binlog/parents.h"

#include "common/clock.h"

void binlog_parents_clear(struct binlog_parents *parents)
{
    arena_free(&parents->arena);
}

/* A hidden table's rows can't be read, so each of its updates would cost a sweep. */
bool binlog_parents_has(const struct binlog_parents *parents, struct text database, struct text table,
                        bool is_delete)
{
    const struct table_link *link = parents->keys ? foreign_keys_from(parents->keys, database, table) : NULL;
    while (link &&
           !(is_delete ? link->key->acts_on_delete : link->key->acts_on_update && !link->parent->is_hidden))
        link = link->sibling;
    return link;
}

static bool read_keys(struct binlog_parents *parents, struct binlog_server *server, struct error *error)
{
    struct arena arena = {0};
    struct binlog_end end;
    int64_t began_ms = clock_monotonic_ms();
    const struct foreign_keys *keys = binlog_server_find_end(server, &end, error)
                                          ? foreign_keys_read(server->queries, parents->rules, &arena, error)
                                          : NULL;
    arena_free(keys ? &parents->arena : &arena);
    if (keys)
        *parents =
            (struct binlog_parents){parents->rules, keys, arena, end.offset, began_ms + keys->lifetime_ms};
    return keys;
}

bool binlog_parents_refresh(struct binlog_parents *parents, struct binlog_server *server, bool *has_changed,
                            struct error *error)
{
    *has_changed = false;
    if (!parents->rules || clock_monotonic_ms() < parents->due_ms)
        return true;
    bool is_first = !parents->keys;
    unsigned digest = is_first ? 0 : parents->keys->digest;
    if (!read_keys(parents, server, error))
        return false;
    *has_changed = !is_first && parents->keys->parents->len > 0 && parents->keys->digest != digest;
    return true;
}

bool binlog_parents_take_ddl(struct binlog_parents *parents, struct binlog_server *server, int64_t offset,
                             struct text database, struct text table, struct error *error)
{
    return !parents->rules || offset <= parents->read_until ||
           !foreign_keys_depend_on(parents->keys, parents->rules, database, table) ||
           read_keys(parents, server, error);
}
