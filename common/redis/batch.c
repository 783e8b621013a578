#include "common/redis/batch.h"

static void add_call(struct redis_batch *redis_batch, const struct redis_script *script, struct text key,
                     struct redis_command head, struct redis_command tail)
{
    struct text *words = arena_allocate(&redis_batch->arena, (head.count + tail.count) * sizeof *words);
    memcpy(words, head.words, head.count * sizeof *words);
    if (tail.count > 0)
        memcpy(words + head.count, tail.words, tail.count * sizeof *words);
    struct redis_call call = {.key = key, .command = {words, head.count + tail.count}, .script = script};
    if (!redis_batch->calls)
        redis_batch->calls = g_array_new(false, false, sizeof call);
    g_array_append_val(redis_batch->calls, call);
}

void redis_batch_add(struct redis_batch *redis_batch, struct text key, struct redis_command command)
{
    add_call(redis_batch, NULL, key, command, (struct redis_command){0});
}

void redis_batch_add_script(struct redis_batch *redis_batch, const struct redis_script *script,
                            struct text key, struct redis_command arguments)
{
    add_call(redis_batch, script, key, REDIS_COMMAND(TEXT("1"), key), arguments);
}

void redis_batch_add_script_of_keys(struct redis_batch *redis_batch, const struct redis_script *script,
                                    struct redis_command keys, struct redis_command arguments)
{
    add_call(redis_batch, script, keys.words[1], keys, arguments);
}

struct text redis_batch_number(struct redis_batch *redis_batch, int64_t number)
{
    return text_from(arena_format(&redis_batch->arena, "%" G_GINT64_FORMAT, number));
}

size_t redis_batch_size(const struct redis_batch *redis_batch)
{
    return redis_batch->calls ? redis_batch->calls->len : 0;
}

const redisReply *redis_batch_reply(const struct redis_batch *redis_batch, size_t index)
{
    return g_array_index(redis_batch->calls, struct redis_call, index).reply;
}

int64_t redis_batch_integer(const struct redis_batch *redis_batch, size_t index, int64_t fallback)
{
    const redisReply *reply = redis_batch_reply(redis_batch, index);
    return reply && reply->type == REDIS_REPLY_INTEGER ? reply->integer : fallback;
}

bool redis_batch_send(struct redis_batch *redis_batch, struct redis_client *client, struct error *error)
{
    return redis_batch_size(redis_batch) == 0 ||
           redis_client_pipeline(client, (struct redis_call *)redis_batch->calls->data,
                                 redis_batch->calls->len, error);
}

bool redis_batch_run(struct redis_batch *redis_batch, struct redis_client *client, struct error *error)
{
    if (!redis_batch_send(redis_batch, client, error))
        return false;
    for (size_t i = 0; i < redis_batch_size(redis_batch); i++) {
        if (redis_batch_reply(redis_batch, i)->type == REDIS_REPLY_ERROR)
            return redis_reply_fail(redis_batch_reply(redis_batch, i), error);
    }
    return true;
}

void redis_batch_reset(struct redis_batch *redis_batch)
{
    if (redis_batch->calls) {
        redis_calls_free_replies((struct redis_call *)redis_batch->calls->data, redis_batch->calls->len);
        g_array_set_size(redis_batch->calls, 0);
    }
    arena_reset(&redis_batch->arena);
}

void redis_batch_free(struct redis_batch *redis_batch)
{
    redis_batch_reset(redis_batch);
    g_clear_pointer(&redis_batch->calls, g_array_unref);
    arena_free(&redis_batch->arena);
}
