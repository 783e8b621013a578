#include "worker/fill/cached.h"

enum { READ_STRING, READ_RECORD, READ_TYPE, READS_PER_KEY };

static const redisReply *element_of(const redisReply *array, size_t index)
{
    return redis_reply_is_array(array, index + 1) && array->element[index]->type == REDIS_REPLY_STRING
               ? array->element[index]
               : NULL;
}

/* See "What is stored" in docs/scripts.md. */
struct cached cached_at(const struct redis_batch *reads, size_t index)
{
    const redisReply *plain = element_of(redis_batch_reply(reads, READS_PER_KEY * index + READ_STRING), 0);
    const redisReply *record = redis_batch_reply(reads, READS_PER_KEY * index + READ_RECORD);
    const redisReply *type = redis_batch_reply(reads, READS_PER_KEY * index + READ_TYPE);
    if (plain)
        return (struct cached){CACHED_VALUE, redis_reply_text(plain)};
    if (!element_of(record, 0)) {
        /* The key can change between the reads. */
        bool is_other = type->type == REDIS_REPLY_STATUS && !text_is(redis_reply_text(type), "none") &&
                        !text_is(redis_reply_text(type), "string");
        return (struct cached){is_other ? CACHED_OTHER_TYPE : CACHED_NOTHING, TEXT("")};
    }
    if (!text_is(redis_reply_text(element_of(record, 0)), "1"))
        return (struct cached){CACHED_NOTHING, TEXT("")};
    if (element_of(record, 1))
        return (struct cached){CACHED_VALUE, redis_reply_text(element_of(record, 1))};
    return (struct cached){element_of(record, 2) ? CACHED_ABSENCE : CACHED_NOTHING, TEXT("")};
}

bool cached_read(struct redis_batch *reads, struct rule_query *query, struct error *error)
{
    redis_batch_reset(reads);
    for (size_t i = 0; i < query->count; i++) {
        struct text key = query->entries[i].key;
        redis_batch_add(reads, key, REDIS_COMMAND(TEXT("MGET"), key));
        redis_batch_add(
            reads, key,
            REDIS_COMMAND(TEXT("HMGET"), key, TEXT("cachewarden"), TEXT("value"), TEXT("absent")));
        redis_batch_add(reads, key, REDIS_COMMAND(TEXT("TYPE"), key));
    }
    if (!redis_batch_send(reads, query->session->redis, error))
        return false;
    for (size_t i = 0; i < query->count; i++) {
        const redisReply *reply = redis_batch_reply(reads, READS_PER_KEY * i + READ_STRING);
        if (reply->type == REDIS_REPLY_ERROR)
            return redis_reply_fail(reply, error);
        enum cached_kind kind = cached_at(reads, i).kind;
        query->entries[i].is_wanted = kind == CACHED_VALUE || kind == CACHED_ABSENCE;
    }
    return true;
}

bool cached_is_foreign(struct cached cached, const struct rule_query *query, size_t index,
                       struct format_tally *tally)
{
    if (cached.kind == CACHED_NOTHING || cached.kind == CACHED_ABSENCE)
        return false;
    enum value_format format = cached.kind == CACHED_VALUE ? format_of(cached.value) : FORMAT_OTHER_TYPE;
    bool is_foreign = format_is_foreign(format, query->formats_given, query->entries[index].value.data);
    if (is_foreign)
        tally->foreign[format]++;
    else
        tally->comparable++;
    return is_foreign;
}
