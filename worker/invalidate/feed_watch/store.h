#pragma once

#include "common/redis/client.h"
#include "worker/database/table_feed.h"

/* The hash in Redis through which a group's instances share their records. The calls block. */

struct feed_store {
    struct redis_client *redis;
    struct text key;
};

struct feed_store_entry {
    const char *field;
    struct feed_record *record; /* NULL removes the field */
};

/* Merges each record with the stored one, and leaves the result in both places. */
MUST_CHECK bool feed_store_exchange(const struct feed_store *store, const struct feed_store_entry *entries,
                                    size_t count, struct error *error);
/* The same for one, without the cause of a failure: whoever shares the tables' records reports that. */
bool feed_store_exchange_one(const struct feed_store *store, const char *field, struct feed_record *record);

/* The names of all the fields, for g_strfreev. NULL on failure. Empty if the account may not list them. */
char **feed_store_list(const struct feed_store *store, struct error *error);
