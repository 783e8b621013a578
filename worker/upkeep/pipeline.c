#include "worker/upkeep/pipeline.h"

static void add_call(struct pipeline *pipeline, const struct redis_script *script, struct text key,
                     struct redis_command head, struct redis_command tail)
{
    struct text *words = arena_allocate(&pipeline->arena, (head.count + tail.count) * sizeof *words);
    memcpy(words, head.words, head.count * sizeof *words);
    if (tail.count > 0)
        memcpy(words + head.count, tail.words, tail.count * sizeof *words);
    struct redis_call call = {.key = key, .command = {words, head.count + tail.count}, .script = script};
    if (!pipeline->calls)
        pipeline->calls = g_array_new(false, false, sizeof call);
    g_array_append_val(pipeline->calls, call);
}

void pipeline_add(struct pipeline *pipeline, struct text key, struct redis_command command)
{
    add_call(pipeline, NULL, key, command, (struct redis_command){0});
}

void pipeline_add_script(struct pipeline *pipeline, const struct redis_script *script, struct text key,
                         struct redis_command arguments)
{
    add_call(pipeline, script, key, REDIS_COMMAND(TEXT("1"), key), arguments);
}

void pipeline_add_script_beside(struct pipeline *pipeline, const struct redis_script *script, struct text key,
                                struct text second_key, struct redis_command arguments)
{
    add_call(pipeline, script, key, REDIS_COMMAND(TEXT("2"), key, second_key), arguments);
}

struct text pipeline_number(struct pipeline *pipeline, int64_t number)
{
    return text_from(arena_format(&pipeline->arena, "%" G_GINT64_FORMAT, number));
}

size_t pipeline_size(const struct pipeline *pipeline)
{
    return pipeline->calls ? pipeline->calls->len : 0;
}

const redisReply *pipeline_reply(const struct pipeline *pipeline, size_t index)
{
    return g_array_index(pipeline->calls, struct redis_call, index).reply;
}

int64_t pipeline_integer(const struct pipeline *pipeline, size_t index, int64_t fallback)
{
    const redisReply *reply = pipeline_reply(pipeline, index);
    return reply && reply->type == REDIS_REPLY_INTEGER ? reply->integer : fallback;
}

bool pipeline_send(struct pipeline *pipeline, struct redis_client *client, struct error *error)
{
    return pipeline_size(pipeline) == 0 ||
           redis_client_pipeline(client, (struct redis_call *)pipeline->calls->data, pipeline->calls->len,
                                 error);
}

bool pipeline_run(struct pipeline *pipeline, struct redis_client *client, struct error *error)
{
    if (!pipeline_send(pipeline, client, error))
        return false;
    for (size_t i = 0; i < pipeline_size(pipeline); i++) {
        if (pipeline_reply(pipeline, i)->type == REDIS_REPLY_ERROR)
            return error_set(error, "Redis: %s", pipeline_reply(pipeline, i)->str);
    }
    return true;
}

void pipeline_reset(struct pipeline *pipeline)
{
    if (pipeline->calls) {
        redis_calls_free_replies((struct redis_call *)pipeline->calls->data, pipeline->calls->len);
        g_array_set_size(pipeline->calls, 0);
    }
    arena_reset(&pipeline->arena);
}

void pipeline_free(struct pipeline *pipeline)
{
    pipeline_reset(pipeline);
    g_clear_pointer(&pipeline->calls, g_array_unref);
    arena_free(&pipeline->arena);
}
