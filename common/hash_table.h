#pragma once

#include <glib.h>

#include "common/arena.h"

/* A table that owns its keys, which are strings. `free_value` is NULL for a set, or for borrowed values. */
static inline GHashTable *string_table_new(GDestroyNotify free_value)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_value);
}

/* A table that borrows its entries, and is freed with the arena. */
static inline GHashTable *arena_table_new(struct arena *arena, GHashFunc hash, GEqualFunc equal)
{
    return ARENA_ADOPT(arena, g_hash_table_new(hash, equal), g_hash_table_unref);
}

/* Each declares its pointers and runs the next statement for every entry. The statement may remove that entry
 * through the iterator, which is named after the first pointer: `value_iterator`. */
#define FOR_EACH_KEY(type, key, table) HASH_TABLE_LOOP(key, table, &(key), NULL, typeof(type) *(key))
#define FOR_EACH_VALUE(type, value, table) \
    HASH_TABLE_LOOP(value, table, NULL, &(value), typeof(type) *(value))
#define FOR_EACH_PAIR(key, value, table) HASH_TABLE_LOOP(key, table, &(key), &(value), void *(key), *(value))

#define HASH_TABLE_LOOP(name, table, key, value, ...) \
    for (GHashTableIter name##_iterator, *name##_once = hash_table_begin(&name##_iterator, table); \
         name##_once; name##_once = NULL) \
        for (__VA_ARGS__; g_hash_table_iter_next(&name##_iterator, (void **)(key), (void **)(value));)

static inline GHashTableIter *hash_table_begin(GHashTableIter *iterator, GHashTable *table)
{
    g_hash_table_iter_init(iterator, table);
    return iterator;
}
