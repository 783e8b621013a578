#pragma once

#include "worker/fill/format.h"
#include "worker/fill/settings.h"
#include "worker/rules/protected_keys.h"
#include "worker/session/session.h"

/* Runs a rule's query for a batch of keys at a time. */

enum { QUERY_MOST_ENTRIES = 500 };

struct query_entry {
    struct text key;
    struct text identity[REFRESH_MOST_COLUMNS];
    bool is_wanted;    /* by rule_query_read */
    struct text value; /* `data` is NULL if there is no row, or its value is NULL */
};

struct rule_query {
    struct session *session;
    const struct refresh_rule *rule;
    const char *condition; /* or NULL */
    bool takes_any_row;    /* of several for one key, which is otherwise a failure */
    enum mysql_value_kind kinds[REFRESH_MOST_COLUMNS];
    format_set formats_given; /* by all the values read so far */
    struct protected_keys protected_keys;

    struct query_entry entries[QUERY_MOST_ENTRIES];
    size_t count;
    size_t room; /* follows the size of the values, so that a batch stays within a few MB */
    GHashTable *by_key;
    struct arena arena, lasting_arena;
};

/* Tries the query, to learn its columns' types. NULL on failure. */
struct rule_query *rule_query_open(struct session *session, const struct refresh_rule *rule,
                                   const char *condition, struct error *error);
/* NULL is allowed. */
void rule_query_free(struct rule_query *query);

static inline bool rule_query_is_full(const struct rule_query *query)
{
    return query->count >= query->room;
}

/* Both copy what they are given, and ignore a key that the batch has or that is protected. The first also
 * ignores one that isn't the rule's; it returns the new entry, or NULL. */
struct query_entry *rule_query_add_key(struct rule_query *query, struct text key);
MUST_CHECK bool rule_query_add_identity(struct rule_query *query, const struct text *identity,
                                        struct error *error);

/* Fills in the values of the wanted entries, with one query. An identity that the columns can't hold has no
 * row. */
MUST_CHECK bool rule_query_read(struct rule_query *query, struct error *error);
void rule_query_clear(struct rule_query *query);

/* Calls `visit` with the identity of each of the query's rows, reading them a page at a time. */
MUST_CHECK bool rule_query_list(struct rule_query *query,
                                bool (*visit)(void *context, const struct text *identity,
                                              struct error *error),
                                void *context, struct error *error);
