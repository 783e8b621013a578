#include "worker/sources/kafka/start_store.h"

#include "common/hash_table.h"
#include "common/kafka/query.h"
#include "common/key_names.h"
#include "common/redis/client.h"

static struct text name_key(const struct start_store *store, struct arena *arena)
{
    g_autofree char *cluster = kafka_cluster_id(store->kafka);
    return text_from(arena_format(arena, OWN_KEY_PREFIX "started:%s:%s", store->configuration->kafka->group,
                                  cluster ? cluster : ""));
}

static bool read_places(void *context, const GPtrArray *names, GHashTable *found, struct error *error)
{
    const struct start_store *store = context;
    if (store->is_dry_run)
        return true;
    AUTO_ARENA(arena);
    struct text key = name_key(store, &arena);
    struct redis_call *calls = ARENA_NEW(&arena, struct redis_call, names->len);
    for (unsigned i = 0; i < names->len; i++) {
        struct text *words = ARENA_NEW(&arena, struct text, 3);
        memcpy(words, (struct text[]){TEXT("HGET"), key, text_from(names->pdata[i])}, 3 * sizeof *words);
        calls[i] = (struct redis_call){.key = key, .command = {words, 3}};
    }
    struct redis_client *client = redis_client_new(store->configuration->redis);
    bool is_read = redis_client_pipeline(client, calls, names->len, error);
    for (unsigned i = 0; is_read && i < names->len; i++) {
        const redisReply *reply = calls[i].reply;
        struct log_position position;
        if (reply->type == REDIS_REPLY_ERROR)
            is_read = error_set(error, "Redis refuses to read %s: %s", key.data, reply->str);
        else if (reply->type == REDIS_REPLY_STRING && log_position_parse(reply->str, &position))
            position_table_set(found, names->pdata[i], position);
    }
    redis_calls_free_replies(calls, names->len);
    redis_client_free(client);
    return is_read;
}

static bool write_places(void *context, GHashTable *positions, struct error *error)
{
    const struct start_store *store = context;
    if (store->is_dry_run)
        return true;
    AUTO_ARENA(arena);
    struct text *words = ARENA_NEW(&arena, struct text, 2 + 2 * (size_t)g_hash_table_size(positions));
    size_t count = 0;
    words[count++] = TEXT("HSET");
    words[count++] = name_key(store, &arena);
    FOR_EACH_PAIR (name, position, positions) {
        words[count++] = text_from(name);
        words[count++] =
            arena_copy(&arena, text_from(log_position_format(*(struct log_position *)position).text));
    }
    struct redis_client *client = redis_client_new(store->configuration->redis);
    redisReply *reply = redis_client_call(client, words[1], (struct redis_command){words, count}, error);
    bool is_written = reply;
    freeReplyObject(reply);
    redis_client_free(client);
    return is_written;
}

struct position_store start_store_interface(struct start_store *store)
{
    return (struct position_store){.read = read_places, .write = write_places, .context = store};
}
