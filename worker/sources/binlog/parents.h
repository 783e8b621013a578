/* The tables without a rule whose rows a reading must pass on, because foreign keys cascade from them. */
#pragma once

#include "worker/changes/ddl.h"
#include "worker/rules/foreign_keys.h"
#include "worker/sources/binlog/server.h"

/* Start with `rules` and zeros. */
struct binlog_parents {
    const struct rule_settings *rules; /* NULL if no parent is wanted */
    const struct foreign_keys *keys;   /* NULL until they have been read */

    /* Private. */
    struct arena arena;
    int64_t read_until;    /* they show all DDL up to this offset */
    int64_t doubted_until; /* they have changed, by DDL before this offset or else unlogged; or 0 */
    int64_t due_ms;
    GHashTable *unexplained; /* the tables whose keys were taken over changed, with no DDL for that so far */
    int64_t explained_by;    /* such DDL, if it was logged, is before this offset */
};

void binlog_parents_clear(struct binlog_parents *parents);

/* Whether its deletes can cascade, or else its updates. */
bool binlog_parents_has(const struct binlog_parents *parents, struct text database, struct text table,
                        bool is_delete);

/* These two block. The first reads them at first and then now and again, for DDL that wasn't logged and for
 * new grants. `has_changed` says that rows may have been passed over. `offset` is where the reading is, and
 * `is_alone` says that the DDL names no other table. */
MUST_CHECK bool binlog_parents_refresh(struct binlog_parents *parents, struct binlog_server *server,
                                       int64_t offset, bool *has_changed, struct error *error);
MUST_CHECK bool binlog_parents_take_ddl(struct binlog_parents *parents, struct binlog_server *server,
                                        int64_t offset, struct text statement,
                                        const struct table_change *change, bool is_alone,
                                        struct error *error);
