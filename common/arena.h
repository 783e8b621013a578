#pragma once

#include "common/text.h"

/* Memory that is released all at once. A zeroed arena is ready to use. Like GLib, it aborts when memory runs
 * out. */
struct arena {
    struct arena_block *blocks;
    struct arena_cleanup *cleanups;
    char *next;
    size_t left;
    size_t reserved; /* bytes held, for callers that bound their memory */
};

/* Uninitialised memory, aligned for pointers, doubles and 64-bit integers. */
void *arena_allocate(struct arena *arena, size_t size) __attribute__((returns_nonnull));
void *arena_allocate_zeroed(struct arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
#define ARENA_NEW(arena, type, count) ((type *)arena_allocate_zeroed((arena), (count), sizeof(type)))

/* The copy is followed by a NUL, so its data is also a C string. */
struct text arena_copy(struct arena *arena, struct text text);
const char *arena_format(struct arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Calls `release(object)` when the arena is reset or freed, newest first. Returns the object. */
void *arena_adopt(struct arena *arena, void *object, void (*release)(void *));
/* The same, for a function that takes the object's own type. */
#define ARENA_ADOPT(arena, object, release) arena_adopt(arena, object, (void (*)(void *))(release))

/* Releases every allocation but keeps one block for reuse. */
void arena_reset(struct arena *arena);
void arena_free(struct arena *arena);

/* Declares one that is freed at the end of its block. */
#define AUTO_ARENA(name) __attribute__((cleanup(arena_free))) struct arena name = {0}
