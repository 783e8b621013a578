#pragma once

#include "client/cachewarden.h"
#include "client/settings.h"

/* What an entry's description means. */

/* Its data is NULL if the entry has no key. */
struct text entry_key(const struct cachewarden_entry *entry);
bool entry_has_tags(const struct cachewarden_entry *entry);
struct text entry_tag_key(const char *tag, struct arena *arena);

/* For a GHashTable in which entries with the same key and tags are one. */
unsigned entry_hash(const void *entry);
int entry_equal(const void *one, const void *other);

/* How long a value, or without bytes a missing row, is cached: milliseconds, CACHEWARDEN_FOREVER or 0. */
int64_t entry_ttl_ms(const struct cachewarden_entry *entry, const struct cachewarden_value *value,
                     const struct client_settings *settings);

enum entry_use { ENTRY_TO_CACHE, ENTRY_TO_INVALIDATE };

MUST_CHECK bool entry_check(const struct cachewarden_entry *entry, enum entry_use use, struct error *error);
