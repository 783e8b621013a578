#include "common/redis/scan.h"

#include <glib.h>

struct text redis_scan_pattern(struct text prefix, struct arena *arena)
{
    char *pattern = arena_allocate(arena, 2 * prefix.size + 1);
    size_t size = 0;
    for (size_t i = 0; i < prefix.size; i++) {
        if (prefix.data[i] && strchr("*?[]\\", prefix.data[i]))
            pattern[size++] = '\\';
        pattern[size++] = prefix.data[i];
    }
    pattern[size++] = '*';
    return (struct text){pattern, size};
}

static bool is_page(const redisReply *reply)
{
    if (!redis_reply_is_array(reply, 2) || !redis_reply_is_array(reply->element[1], 0))
        return false;
    const redisReply *cursor = reply->element[0], *keys = reply->element[1];
    for (size_t i = 0; i < keys->elements; i++) {
        if (keys->element[i]->type != REDIS_REPLY_STRING)
            return false;
    }
    return cursor->type == REDIS_REPLY_STRING && cursor->len > 0 && cursor->len < REDIS_CURSOR_SIZE;
}

const redisReply *redis_scan_read(const redisReply *reply, char cursor[REDIS_CURSOR_SIZE],
                                  struct error *error)
{
    if (reply->type == REDIS_REPLY_ERROR) {
        error_write(error, "it refuses SCAN: %s", reply->str);
    } else if (redis_reply_is_array(reply, 3)) {
        /* Such a proxy sends one cursor to all shards, and nothing tells which answer is whose. */
        error_write(error,
                    "it answers SCAN with a cursor for each shard, as Envoy does, and no client can follow "
                    "those; connect to Redis itself");
    } else if (!is_page(reply)) {
        error_write(error, "its reply to SCAN is malformed");
    } else {
        g_strlcpy(cursor, reply->element[0]->str, REDIS_CURSOR_SIZE);
        return reply->element[1];
    }
    return NULL;
}

int64_t redis_scan_next_count(int64_t count, const redisReply *keys, int64_t most_keys)
{
    enum { MOST_COUNT = 1000, MOST_BYTES = 256 * 1024 };
    size_t bytes = 0;
    for (size_t i = 0; i < keys->elements; i++)
        bytes += keys->element[i]->len;
    bool is_large = bytes > MOST_BYTES || (int64_t)keys->elements > most_keys;
    return is_large ? MAX(count / 2, 1) : MIN(count * 2, MOST_COUNT);
}
