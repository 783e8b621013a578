#pragma once

#include <stdio.h>

#include "common/arena.h"

/* The Redis key names on which the worker and the library must agree. */

#define OWN_KEY_PREFIX "cachewarden:"
#define TAG_KEY_PREFIX OWN_KEY_PREFIX "tag:"
#define BLOOM_KEY_PREFIX OWN_KEY_PREFIX "bloom:"
#define BROADCAST_STREAM "cachewarden:broadcast"

/* A hot key can be split into copies, which readers choose among and the worker deletes together. */
enum { MOST_COPIES = 1024 };

/* The name of copy `index`, counted from 0: the key, #, and the index. */
static inline struct text copies_name(struct text key, int index, struct arena *arena)
{
    const size_t room = sizeof "#-2147483648";
    char *name = arena_allocate(arena, key.size + room);
    int suffix_size = snprintf(mempcpy(name, key.data, key.size), room, "#%d", index);
    return (struct text){name, key.size + (size_t)suffix_size};
}
