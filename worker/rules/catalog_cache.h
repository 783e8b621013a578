#pragma once

#include "common/mysql/settings.h"
#include "worker/rules/foreign_keys.h"

/* Column types and foreign keys from MySQL, fetched on a thread of the cache's own. The functions are for one
 * other thread, which they never block, and take monotonic times. */

struct catalog_cache;
struct catalog_entry; /* one table, or the foreign keys */

enum catalog_state {
    CATALOG_SETTLED,
    CATALOG_PENDING, /* an answer is on its way */
    CATALOG_AWAY,    /* MySQL doesn't answer, and the table's types are unknown */
};

struct catalog_view {
    enum catalog_state state;
    const struct table_types *types; /* NULL if unknown; without columns if there is no such table */
    unsigned version;                /* changes whenever `types` does */
    const struct foreign_keys *keys; /* of their entry; NULL if unknown */
};

/* Calls `wake` from its thread after answers have come, and when MySQL is found to be away. */
struct catalog_cache *catalog_cache_new(const struct mysql_settings *mysql, void (*wake)(void *context),
                                        void *context);
void catalog_cache_free(struct catalog_cache *cache);

/* Starts fetching. Release the entry with catalog_entry_release. */
struct catalog_entry *catalog_cache_add(struct catalog_cache *cache, struct text database, struct text table);
/* The same, for the foreign keys that lead to these rules' tables. The rules must outlive the cache. */
struct catalog_entry *catalog_cache_add_foreign_keys(struct catalog_cache *cache,
                                                     const struct rule_settings *rules);
void catalog_entry_release(void *entry);

/* What is known now; the types last until the next call for this entry. Old types are fetched again. */
struct catalog_view catalog_cache_view(struct catalog_cache *cache, struct catalog_entry *entry,
                                       int64_t now_ms);

/* The latest types, however old, or NULL. They last as long. */
const struct table_types *catalog_cache_peek(struct catalog_entry *entry, int64_t now_ms);
/* Fetches them again, without making any message wait. */
void catalog_cache_refresh(struct catalog_cache *cache, struct catalog_entry *entry);

/* For when a message doesn't fit the types. True if they are being fetched again, which is worth a wait. */
bool catalog_cache_recheck(struct catalog_cache *cache, struct catalog_entry *entry, int64_t now_ms);

/* For when the table has been altered. */
void catalog_cache_forget(struct catalog_cache *cache, struct catalog_entry *entry);
