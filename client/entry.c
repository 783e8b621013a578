#include "client/entry.h"

#include <glib.h>

#include "common/key_names.h"

static const int64_t longest_ttl_ms = INT64_C(3650) * 24 * 3600 * 1000;

struct text entry_key(const struct cachewarden_entry *entry)
{
    if (!entry->key)
        return (struct text){0};
    return entry->key_size ? (struct text){entry->key, entry->key_size} : text_from(entry->key);
}

bool entry_has_tags(const struct cachewarden_entry *entry)
{
    return entry->tags && entry->tags[0];
}

struct text entry_tag_key(const char *tag, struct arena *arena)
{
    return text_from(arena_format(arena, TAG_KEY_PREFIX "%s", tag));
}

unsigned entry_hash(const void *entry)
{
    struct text key = entry_key(entry);
    return text_key_hash(&key);
}

int entry_equal(const void *one, const void *other)
{
    const struct cachewarden_entry *first = one, *second = other;
    if (!text_equal(entry_key(first), entry_key(second)) || entry_has_tags(first) != entry_has_tags(second))
        return false;
    return !entry_has_tags(first) || g_strv_equal(first->tags, second->tags);
}

int64_t entry_ttl_ms(const struct cachewarden_entry *entry, const struct cachewarden_value *value,
                     const struct client_settings *settings)
{
    int64_t ttl_ms = entry->ttl_ms ? entry->ttl_ms : settings->ttl_ms;
    if (value->data)
        return ttl_ms;
    return ttl_ms == CACHEWARDEN_FOREVER ? settings->absent_ttl_ms : MIN(ttl_ms, settings->absent_ttl_ms);
}

static bool is_lifetime(int64_t duration_ms)
{
    return duration_ms >= CACHEWARDEN_FOREVER && duration_ms <= longest_ttl_ms;
}

bool entry_check(const struct cachewarden_entry *entry, enum entry_use use, struct error *error)
{
    struct text key = entry_key(entry);
    if (key.size == 0 && (use == ENTRY_TO_CACHE || !entry_has_tags(entry)))
        return error_set(error, "the entry has no key");
    if (text_starts_with(key, TEXT(OWN_KEY_PREFIX)))
        return error_set(error, "keys that start with \"" OWN_KEY_PREFIX "\" are reserved");
    for (const char *const *tag = entry->tags; tag && *tag; tag++) {
        if (!**tag)
            return error_set(error, "a tag cannot be empty");
    }
    if (!is_lifetime(entry->ttl_ms) || !is_lifetime(entry->stale_ms))
        return error_set(error, "ttl_ms and stale_ms take 0 to ten years, or CACHEWARDEN_FOREVER");
    if (entry_has_tags(entry) &&
        (entry->ttl_ms == CACHEWARDEN_FOREVER || entry->stale_ms == CACHEWARDEN_FOREVER))
        return error_set(error, "an entry with tags must expire, because nothing deletes it");
    if (entry->copies > MOST_COPIES)
        return error_set(error, "a key can have at most %d copies", MOST_COPIES);
    return !entry->filter == !entry->item || error_set(error, "set both filter and item, or neither");
}
