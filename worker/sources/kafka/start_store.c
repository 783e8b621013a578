#include "worker/sources/kafka/start_store.h"

#include "common/hash_table.h"
#include "common/kafka/query.h"
#include "common/key_names.h"
#include "common/redis/batch.h"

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
    struct redis_batch batch = {0};
    struct text key = name_key(store, &batch.arena);
    for (unsigned i = 0; i < names->len; i++)
        redis_batch_add(&batch, key, REDIS_COMMAND(TEXT("HGET"), key, text_from(names->pdata[i])));
    struct redis_client *client = redis_client_new(store->configuration->redis);
    bool is_read = redis_batch_send(&batch, client, error);
    for (unsigned i = 0; is_read && i < names->len; i++) {
        const redisReply *reply = redis_batch_reply(&batch, i);
        struct log_position position;
        if (reply->type == REDIS_REPLY_ERROR)
            is_read = error_set(error, "Redis refuses to read %s: %s", key.data, reply->str);
        else if (reply->type == REDIS_REPLY_STRING && log_position_parse(reply->str, &position))
            position_table_set(found, names->pdata[i], position);
    }
    redis_batch_free(&batch);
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
    g_autoptr(redisReply) reply =
        redis_client_call(client, words[1], (struct redis_command){words, count}, error);
    redis_client_free(client);
    return reply;
}

struct position_store start_store_interface(struct start_store *store)
{
    return (struct position_store){.read = read_places, .write = write_places, .context = store};
}
