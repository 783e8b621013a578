#pragma once

#include "common/mysql/connection.h"
#include "worker/fill/settings.h"

/* A row's identity is the values of its key's columns, in the order of the rule's `columns`. */

/* Works out the identity that would give this key; false if the key isn't the rule's. A colon inside a value
 * counts as that, so that user:{name} doesn't claim user:bob:sessions. `kinds` has one entry for each column.
 */
bool identity_from_key(const struct refresh_rule *rule, const enum mysql_value_kind *kinds, struct text key,
                       struct text *identity, struct arena *arena);

/* False if the key drops letter case, so that a row which isn't found by its identity may still exist. */
bool identity_is_exact(const struct refresh_rule *rule);

/* The key's `data` is NULL if a column is NULL. */
MUST_CHECK bool identity_to_key(const struct refresh_rule *rule, const struct text *identity,
                                struct text *key, struct arena *arena, struct error *error);
