#include "worker/sources/kafka/stores.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/hash_table.h"
#include "common/kafka/query.h"
#include "common/key_names.h"
#include "common/redis/batch.h"
#include "worker/engine/marker/watermark.h"

static char *members_key(const struct configuration *configuration)
{
    return g_strconcat(OWN_KEY_PREFIX "members:", configuration->kafka->group, NULL);
}

static bool parse_note(const redisReply *reply, struct member_note *note)
{
    return reply->type == REDIS_REPLY_STRING &&
           sscanf(reply->str, "1 %18" SCNd64 " %16" SCNx64 " %18" SCNd64 " %18" SCNd64, &note->written_ms,
                  &note->rules, &note->mixed_from_ms, &note->mixed_until_ms) == 4;
}

/* Release 0.1 keeps a marker on every primary. True unless Redis is sure to have none. */
static bool may_have_marker(struct redis_client *client, const char *group, const char *kafka_cluster_id)
{
    g_autofree char *plain = watermark_key_prefix(group, kafka_cluster_id);
    g_autofree char *tagged = g_strdup_printf("%s:{%s}", plain, redis_tag_for_slot(REDIS_SLOTS - 1));
    const struct text keys[] = {text_from(plain), text_from(tagged)};
    bool may_have = false;
    for (size_t i = 0; i < G_N_ELEMENTS(keys) && !may_have; i++) {
        struct error error;
        g_autoptr(redisReply) fields =
            redis_client_call(client, keys[i], REDIS_COMMAND(TEXT("HKEYS"), keys[i]), &error);
        may_have = !fields || fields->elements > 0;
    }
    return may_have;
}

static bool read_notes(void *context, const char *kafka_cluster_id, struct member *members, size_t count,
                       struct error *error)
{
    const struct configuration *configuration = context;
    g_autofree char *name = members_key(configuration);
    const struct text key = text_from(name);
    g_autoptr(redis_client_t) client = redis_client_new(configuration->redis);
    bool is_read = true;
    for (struct member *member = members; is_read && member < members + count; member++) {
        if (!*member->name) {
            member->has_note = may_have_marker(client, configuration->kafka->group, kafka_cluster_id);
            continue;
        }
        g_autoptr(redisReply) reply =
            redis_client_call(client, key, REDIS_COMMAND(TEXT("HGET"), key, text_from(member->name)), error);
        is_read = reply;
        member->has_note = reply && parse_note(reply, &member->note);
    }
    return is_read;
}

/* HSCAN is an optional right. */
static void remove_old_notes(struct redis_client *client, struct text key, int64_t now_ms)
{
    struct error error;
    g_autoptr(redisReply) page = redis_client_call(
        client, key, REDIS_COMMAND(TEXT("HSCAN"), key, TEXT("0"), TEXT("COUNT"), TEXT("100")), &error);
    const redisReply *pairs = page && redis_reply_is_array(page, 2) ? page->element[1] : NULL;
    for (size_t i = 0; pairs && i + 1 < pairs->elements; i += 2) {
        struct member_note note;
        if (parse_note(pairs->element[i + 1], &note) && now_ms - note.written_ms > MEMBER_NOTE_KEPT_MS)
            freeReplyObject(redis_client_call(
                client, key, REDIS_COMMAND(TEXT("HDEL"), key, redis_reply_text(pairs->element[i])), &error));
    }
}

/* The marks' script writes even when Redis is out of memory. */
static bool write_note(void *context, const struct member *self, bool is_new, struct error *error)
{
    const struct configuration *configuration = context;
    g_autofree char *name = members_key(configuration);
    const struct text key = text_from(name);
    const struct member_note *note = &self->note;
    g_autofree char *value =
        g_strdup_printf("1 %" PRId64 " %" PRIx64 " %" PRId64 " %" PRId64, note->written_ms, note->rules,
                        note->mixed_from_ms, note->mixed_until_ms);
    g_autoptr(redis_client_t) client = redis_client_new(configuration->redis);
    g_autoptr(redisReply) reply =
        redis_client_call(client, key,
                          REDIS_COMMAND(TEXT("EVAL"), text_from(watermark_script()), TEXT("1"), key,
                                        text_from(self->name), TEXT("*"), text_from(value)),
                          error);
    if (reply && is_new)
        remove_old_notes(client, key, note->written_ms);
    return reply;
}

struct member_store member_store_in_redis(const struct configuration *configuration)
{
    return (struct member_store){"Redis", read_notes, write_note, (void *)configuration};
}

static struct text start_key(const struct start_store *store, struct arena *arena)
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
    AUTO_REDIS_BATCH(batch);
    struct text key = start_key(store, &batch.arena);
    for (unsigned i = 0; i < names->len; i++)
        redis_batch_add(&batch, key, REDIS_COMMAND(TEXT("HGET"), key, text_from(names->pdata[i])));
    g_autoptr(redis_client_t) client = redis_client_new(store->configuration->redis);
    bool is_read = redis_batch_send(&batch, client, error);
    for (unsigned i = 0; is_read && i < names->len; i++) {
        const redisReply *reply = redis_batch_reply(&batch, i);
        struct log_position position;
        if (reply->type == REDIS_REPLY_ERROR)
            is_read = error_set(error, "Redis refuses to read %s: %s", key.data, reply->str);
        else if (reply->type == REDIS_REPLY_STRING && log_position_parse(reply->str, &position))
            position_table_set(found, names->pdata[i], position);
    }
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
    words[count++] = start_key(store, &arena);
    FOR_EACH_PAIR (name, position, positions) {
        words[count++] = text_from(name);
        words[count++] =
            arena_copy(&arena, text_from(log_position_format(*(struct log_position *)position).text));
    }
    g_autoptr(redis_client_t) client = redis_client_new(store->configuration->redis);
    g_autoptr(redisReply) reply =
        redis_client_call(client, words[1], (struct redis_command){words, count}, error);
    return reply;
}

struct position_store start_store_interface(struct start_store *store)
{
    return (struct position_store){.read = read_places, .write = write_places, .context = store};
}
