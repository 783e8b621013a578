#include "worker/refresh/pending.h"

#include "common/thread.h"

enum { MOST_KEY_BYTES = 64 * 1024 * 1024 };

struct pending_keys {
    GMutex lock; /* guards all but `taken` */
    const struct refresh_settings *settings;
    struct key_set filling, taken;
};

struct pending_keys *pending_keys_new(void)
{
    struct pending_keys *pending = g_new0(struct pending_keys, 1);
    g_mutex_init(&pending->lock);
    pending->filling.keys = g_hash_table_new(text_key_hash, text_key_equal);
    pending->taken.keys = g_hash_table_new(text_key_hash, text_key_equal);
    return pending;
}

void pending_keys_free(struct pending_keys *pending)
{
    g_hash_table_destroy(pending->filling.keys);
    g_hash_table_destroy(pending->taken.keys);
    arena_free(&pending->filling.arena);
    arena_free(&pending->taken.arena);
    g_mutex_clear(&pending->lock);
    g_free(pending);
}

void pending_keys_configure(struct pending_keys *pending, const struct refresh_settings *settings)
{
    MUTEX_HOLD(&pending->lock);
    pending->settings = settings;
}

static bool is_wanted(const struct refresh_settings *settings, struct text key)
{
    for (size_t i = 0; settings && i < settings->rules.count; i++) {
        const struct refresh_rule *rule = refresh_rule_at(settings, i);
        if (rule->on_change && text_starts_with(key, refresh_rule_prefix(rule)))
            return true;
    }
    return false;
}

enum pending_outcome pending_keys_add(struct pending_keys *pending, struct text key)
{
    MUTEX_HOLD(&pending->lock);
    struct key_set *set = &pending->filling;
    if (!is_wanted(pending->settings, key) || g_hash_table_contains(set->keys, &key))
        return PENDING_IGNORED;
    unsigned count = g_hash_table_size(set->keys);
    if (count >= pending->settings->most_pending || set->arena.reserved > MOST_KEY_BYTES)
        return PENDING_DROPPED;
    struct text *copy = ARENA_NEW(&set->arena, struct text, 1);
    *copy = arena_copy(&set->arena, key);
    g_hash_table_add(set->keys, copy);
    return count == 0 ? PENDING_FIRST : PENDING_ADDED;
}

size_t pending_keys_count(struct pending_keys *pending)
{
    MUTEX_HOLD(&pending->lock);
    return g_hash_table_size(pending->filling.keys);
}

const struct key_set *pending_keys_take(struct pending_keys *pending)
{
    struct key_set emptied = pending->taken;
    g_hash_table_remove_all(emptied.keys);
    arena_reset(&emptied.arena);
    MUTEX_HOLD(&pending->lock);
    pending->taken = pending->filling;
    pending->filling = emptied;
    return &pending->taken;
}
