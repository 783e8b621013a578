#include "common/arena.h"

#include <glib.h>

enum { ALIGNMENT = 8, SMALLEST_BLOCK = 512, LARGEST_BLOCK = 256 * 1024 };

struct arena_block {
    struct arena_block *older;
    size_t size;
    char bytes[];
};

struct arena_cleanup {
    struct arena_cleanup *older;
    void (*release)(void *);
    void *object;
};

static void start_block(struct arena *arena, struct arena_block *block)
{
    block->older = arena->blocks;
    arena->blocks = block;
    arena->next = block->bytes;
    arena->left = block->size;
    arena->reserved += block->size;
}

void *arena_allocate(struct arena *arena, size_t size)
{
    g_assert(size < G_MAXSSIZE);
    size = (size + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
    if (size > arena->left || !arena->blocks) {
        size_t block_size = MAX(size, CLAMP(arena->reserved, SMALLEST_BLOCK, LARGEST_BLOCK));
        struct arena_block *block = g_malloc(sizeof *block + block_size);
        block->size = block_size;
        start_block(arena, block);
    }
    void *memory = arena->next;
    arena->next += size;
    arena->left -= size;
    return memory;
}

void *arena_allocate_zeroed(struct arena *arena, size_t count, size_t size)
{
    g_assert(size == 0 || count < G_MAXSSIZE / size);
    return memset(arena_allocate(arena, count * size), 0, count * size);
}

struct text arena_copy(struct arena *arena, struct text text)
{
    char *copy = arena_allocate(arena, text.size + 1);
    if (text.size > 0)
        memcpy(copy, text.data, text.size);
    copy[text.size] = '\0';
    return (struct text){copy, text.size};
}

const char *arena_format(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *formatted = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return arena_copy(arena, text_from(formatted)).data;
}

void *arena_adopt(struct arena *arena, void *object, void (*release)(void *))
{
    struct arena_cleanup *cleanup = arena_allocate(arena, sizeof *cleanup);
    *cleanup = (struct arena_cleanup){arena->cleanups, release, object};
    arena->cleanups = cleanup;
    return object;
}

static void release_all(struct arena *arena, struct arena_block *spared)
{
    for (struct arena_cleanup *cleanup = arena->cleanups; cleanup; cleanup = cleanup->older)
        cleanup->release(cleanup->object);
    for (struct arena_block *block = arena->blocks, *older; block; block = older) {
        older = block->older;
        if (block != spared)
            g_free(block);
    }
    *arena = (struct arena){0};
    if (spared)
        start_block(arena, spared);
}

void arena_reset(struct arena *arena)
{
    release_all(arena, arena->blocks && arena->blocks->size <= LARGEST_BLOCK ? arena->blocks : NULL);
}

void arena_free(struct arena *arena)
{
    release_all(arena, NULL);
}
