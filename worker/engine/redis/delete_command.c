#include "worker/engine/redis/delete_command.h"

#include "common/redis/lease.h"

struct text delete_command_routing_key(const struct delete_op *op)
{
    return op->kind == OP_ANNOUNCE ? TEXT(BROADCAST_STREAM) : op->targets[0].key;
}

/* The nonce tells an entry from one that got the same id after a failover. */
static size_t spell_announcement(const struct delete_op *op, int64_t length, struct text *words,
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
    size_t count = G_N_ELEMENTS(start) - (op->count > 0 ? 2 : 0);
    for (size_t i = 0; i < op->count; i++) {
        words[count++] = text_from(arena_format(arena, "%zu", i));
        words[count++] = op->targets[i].key;
    }
    return count;
}

struct redis_command delete_command_keys(const struct delete_op *op, struct redis_command start,
                                         struct arena *arena)
{
    struct text *words = arena_allocate(arena, (start.count + op->count) * sizeof *words);
    memcpy(words, start.words, start.count * sizeof *words);
    for (size_t i = 0; i < op->count; i++)
        words[start.count + i] = op->targets[i].key;
    return (struct redis_command){words, start.count + op->count};
}

struct redis_command delete_command_of(const struct delete_op *op, int64_t broadcast_length,
                                       struct arena *arena)
{
    struct text *words = arena_allocate(arena, (2 * op->count + 10) * sizeof *words);
    if (op->kind == OP_ANNOUNCE)
        return (struct redis_command){words, spell_announcement(op, broadcast_length, words, arena)};
    words[0] = TEXT("HDEL");
    words[1] = op->targets[0].key;
    words[2] = op->detail;
    return (struct redis_command){words, 3};
}
