#pragma once

#include "common/json/json.h"
#include "worker/changes/table_types.h"

/* Debezium's `schema` and Canal's `mysqlType` repeat in every message, and are most of its bytes. Each
 * distinct one is read once and remembered. */

enum { TABLE_MOST_COLUMNS = 4096 }; /* MySQL's own limit */

struct message_types {
    struct text source; /* the JSON that they were read from */
    uint64_t serial;    /* from 1, and never reused */
    struct table_types table;
};

struct message_types_cache;

struct message_types_cache *message_types_cache_new(void);
void message_types_cache_free(struct message_types_cache *cache);

/* The types in that JSON object, which last until the next call; NULL if it is malformed. */
const struct message_types *message_types_read(struct message_types_cache *cache, struct text source,
                                               struct error *error);

/* If `text` starts with a schema that has been read before and `follower` comes next, returns its types,
 * without parsing anything. */
const struct message_types *message_types_recognise(struct message_types_cache *cache, struct text text,
                                                    struct text follower);
