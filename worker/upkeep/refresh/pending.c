#include "worker/upkeep/refresh/pending.h"

enum { MOST_KEY_BYTES = 64 * 1024 * 1024 };

struct pending_keys {
    GMutex lock;      /* guards all but `taken` */
    GArray *prefixes; /* of struct text: those of the rules that follow changes */
    int64_t most_keys;
    struct key_set filling, taken;
};

struct pending_keys *pending_keys_new(void)
{
    struct pending_keys *pending = g_new0(struct pending_keys, 1);
    g_mutex_init(&pending->lock);
    pending->prefixes = g_array_new(false, false, sizeof(struct text));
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
    g_array_unref(pending->prefixes);
    g_mutex_clear(&pending->lock);
    g_free(pending);
}

void pending_keys_configure(struct pending_keys *pending, const struct configuration *configuration)
{
    const struct refresh_settings *settings = refresh_settings_of(configuration);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pending->lock);
    pending->most_keys = settings->most_pending;
    g_array_set_size(pending->prefixes, 0);
    for (size_t i = 0; i < settings->rules.count; i++) {
        struct text prefix = refresh_rule_prefix(refresh_rule_at(settings, i));
        if (refresh_rule_follows_changes(refresh_rule_at(settings, i), configuration))
            g_array_append_val(pending->prefixes, prefix);
    }
}

static bool is_wanted(const GArray *prefixes, struct text key)
{
    for (size_t i = 0; i < prefixes->len; i++) {
        if (text_starts_with(key, g_array_index(prefixes, struct text, i)))
            return true;
    }
    return false;
}

enum pending_outcome pending_keys_add(struct pending_keys *pending, struct text key)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pending->lock);
    struct key_set *set = &pending->filling;
    if (!is_wanted(pending->prefixes, key) || g_hash_table_contains(set->keys, &key))
        return PENDING_IGNORED;
    unsigned count = g_hash_table_size(set->keys);
    if (count >= pending->most_keys || set->arena.reserved > MOST_KEY_BYTES)
        return PENDING_DROPPED;
    struct text *copy = ARENA_NEW(&set->arena, struct text, 1);
    *copy = arena_copy(&set->arena, key);
    g_hash_table_add(set->keys, copy);
    return count == 0 ? PENDING_FIRST : PENDING_ADDED;
}

size_t pending_keys_count(struct pending_keys *pending)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pending->lock);
    return g_hash_table_size(pending->filling.keys);
}

const struct key_set *pending_keys_take(struct pending_keys *pending)
{
    struct key_set emptied = pending->taken;
    g_hash_table_remove_all(emptied.keys);
    arena_reset(&emptied.arena);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pending->lock);
    pending->taken = pending->filling;
    pending->filling = emptied;
    return &pending->taken;
}
