#pragma once

#include "common/mysql/catalog.h"
#include "worker/rules/rule.h"

/* The foreign keys whose cascades reach the rules' tables, through any number of levels, and are missing from
 * the binlog. */

enum { FOREIGN_KEYS_LEAST_LIFETIME_MS = 30000 };

struct linked_table {
    struct mysql_table table; /* only the names, if it is hidden */
    struct table_types types;
    unsigned digest; /* of all that it adds to the links */
    bool has_rule;
    bool is_hidden;  /* the account may not see it, nor so its own foreign keys */
    bool is_missing; /* of those, one that is known not to exist */
};

struct table_link {
    const struct linked_table *parent, *child;
    const struct mysql_foreign_key *key;
    const struct table_link *sibling; /* the next from the same parent */
};

struct foreign_keys {
    bool are_logged;     /* the server logs its cascades, so none is listed */
    GPtrArray *parents;  /* of struct table_link: the first from each table */
    unsigned digest;     /* of the links */
    int64_t read_at_ms;  /* by the server's clock, when the reading ended */
    int64_t lifetime_ms; /* after which to read them again; longer if that is costly */
    const char *refusal; /* if the server would not list them all, as some proxies won't; else NULL */

    /* Private. */
    GHashTable *by_parent;
    GHashTable *tables; /* of struct linked_table, by exact name */
};

enum foreign_keys_detail {
    FOREIGN_KEYS_LINKS, /* no columns, types or indexes, which take two queries for each table */
    FOREIGN_KEYS_WHOLE,
};

/* It blocks. The result is in the arena; NULL on failure. Rules with `allow_cascades` are left out. */
const struct foreign_keys *foreign_keys_read(struct mysql_connection *connection,
                                             const struct rule_settings *rules,
                                             enum foreign_keys_detail detail, struct arena *arena,
                                             struct error *error);

/* It blocks. Whether this one table is still as the keys have it; false if that can't be told. */
bool foreign_keys_fit_table(const struct foreign_keys *keys, struct mysql_connection *connection,
                            struct text database, struct text table);

/* Calls `visit`, perhaps twice, for each table that has changed between two readings. Those that have only
 * come into reach or gone out of it are left out. */
void foreign_keys_visit_changed(const struct foreign_keys *before, const struct foreign_keys *after,
                                void (*visit)(void *context, const struct mysql_table *table), void *context);

/* Raises a problem if a parent is hidden from this account, and else clears it. */
void foreign_keys_report_hidden(const struct foreign_keys *keys, const struct mysql_settings *account);

/* The first link to a child of this table, or NULL. */
const struct table_link *foreign_keys_from(const struct foreign_keys *keys, struct text database,
                                           struct text table);

bool foreign_keys_lead_to(const struct foreign_keys *keys, struct text database, struct text table);

/* Whether DDL on this table, or with an empty name on this database, can change them. `keys` may be NULL. */
bool foreign_keys_depend_on(const struct foreign_keys *keys, const struct rule_settings *rules,
                            struct text database, struct text table);

bool foreign_keys_concern_rule(const struct rule *rule, const struct mysql_table *table);
