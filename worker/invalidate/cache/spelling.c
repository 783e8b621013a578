#include "worker/invalidate/cache/spelling.h"

#include "common/redis/lease.h"

struct text spelling_routing_key(const struct order *order)
{
    return order->kind == ORDER_ANNOUNCE ? TEXT(BROADCAST_STREAM) : order->targets[0].key;
}

/* The nonce tells an entry from one that got the same id after a failover. */
static size_t spell_announcement(const struct order *order, int64_t length, struct text *words,
                                 struct arena *arena)
{
    struct lease_token nonce = lease_token_new();
    const struct text start[] = {TEXT("XADD"),
                                 TEXT(BROADCAST_STREAM),
                                 TEXT("MAXLEN"),
                                 TEXT("~"),
                                 text_from(arena_format(arena, "%" G_GINT64_FORMAT, length)),
                                 TEXT("*"),
                                 TEXT("n"),
                                 arena_copy(arena, text_from(nonce.digits)),
                                 TEXT("clear"),
                                 TEXT("1")};
    memcpy(words, start, sizeof start);
    size_t count = G_N_ELEMENTS(start) - (order->count > 0 ? 2 : 0);
    for (size_t i = 0; i < order->count; i++) {
        words[count++] = text_from(arena_format(arena, "%zu", i));
        words[count++] = order->targets[i].key;
    }
    return count;
}

struct redis_command spelling_keys(const struct order *order, struct redis_command start, struct arena *arena)
{
    struct text *words = arena_allocate(arena, (start.count + order->count) * sizeof *words);
    memcpy(words, start.words, start.count * sizeof *words);
    for (size_t i = 0; i < order->count; i++)
        words[start.count + i] = order->targets[i].key;
    return (struct redis_command){words, start.count + order->count};
}

struct redis_command spelling_command(const struct order *order, int64_t broadcast_length,
                                      struct arena *arena)
{
    struct text *words = arena_allocate(arena, (2 * order->count + 10) * sizeof *words);
    if (order->kind == ORDER_ANNOUNCE)
        return (struct redis_command){words, spell_announcement(order, broadcast_length, words, arena)};
    words[0] = TEXT("HDEL");
    words[1] = order->targets[0].key;
    words[2] = order->detail;
    return (struct redis_command){words, 3};
}
