/* Takes the place of the blocking Redis client, of claim.lua, and of the files that store.c uses. */
#include "tests/simulation/binlog/stores.h"

#include "common/clock.h"
#include "tests/simulation/cache/trial.h"
#include "worker/sources/binlog/store.h"

static struct hash directories[INSTANCES];
static void (*report_stored)(const struct binlog_checkpoint *checkpoint);

void stores_begin(void (*on_stored)(const struct binlog_checkpoint *checkpoint))
{
    memset(directories, 0, sizeof directories);
    report_stored = on_stored;
}

void stores_evict_hash(void)
{
    trace("Redis evicts the checkpoints");
    nodes_checkpoints()->count = 0;
}

static bool find_newest(const struct hash *hash, struct binlog_checkpoint *newest)
{
    struct binlog_checkpoint checkpoint;
    newest->saved_ms = 0;
    for (size_t i = 0; i < hash->count; i++) {
        if (binlog_checkpoint_parse(hash->fields[i].value, &checkpoint) &&
            checkpoint.saved_ms > newest->saved_ms)
            *newest = checkpoint;
    }
    return newest->saved_ms > 0;
}

bool stores_read_redis(struct binlog_checkpoint *newest)
{
    return find_newest(nodes_checkpoints(), newest);
}

bool stores_read_directory(int instance, struct binlog_checkpoint *newest)
{
    return find_newest(&directories[instance], newest);
}

/* Replies are for freeReplyObject. */
static redisReply *make_reply(redisReply model)
{
    return g_memdup2(&model, sizeof model);
}

static redisReply *make_array(size_t count)
{
    return make_reply(
        (redisReply){.type = REDIS_REPLY_ARRAY, .elements = count, .element = g_new(redisReply *, count)});
}

static redisReply *make_text(const char *text)
{
    return make_reply((redisReply){.type = REDIS_REPLY_STRING, .str = g_strdup(text), .len = strlen(text)});
}

static bool is_held(const char *lease)
{
    return *lease && g_ascii_strtoll(strchr(lease, ' '), NULL, 10) > clock_wall_ms();
}

/* As claim.lua. */
static redisReply *claim(const struct text *arguments)
{
    const char *id = arguments[0].data, *instance = arguments[1].data, *text = arguments[3].data,
               *replaced = arguments[4].data;
    struct hash *hash = nodes_checkpoints();
    g_autofree char *field = g_strconcat("lease:", id, NULL),
                    *replaced_field = g_strconcat("lease:", replaced, NULL);
    const char *lease = hash_get(hash, field), *stored = hash_get(hash, id);
    enum lease_outcome outcome = g_str_has_prefix(lease, instance) ? LEASE_IS_RENEWED
                                 : is_held(lease)                  ? LEASE_IS_ANOTHERS
                                                                   : LEASE_IS_TAKEN;
    if (outcome != LEASE_IS_ANOTHERS)
        hash_set(hash, field,
                 arena_format(&schedule_arena, "%s %" G_GINT64_FORMAT, instance,
                              clock_wall_ms() + g_ascii_strtoll(arguments[2].data, NULL, 10)));
    if (outcome == LEASE_IS_TAKEN)
        trace("takes the lease on %s", id);
    if (*text && (outcome == LEASE_IS_RENEWED || (outcome == LEASE_IS_TAKEN && !*stored))) {
        struct binlog_checkpoint checkpoint;
        hash_set(hash, id, text);
        if (*replaced && !is_held(hash_get(hash, replaced_field))) {
            hash_set(hash, replaced, "");
            hash_set(hash, replaced_field, "");
        }
        if (strcmp(text, stored) != 0 && binlog_checkpoint_parse(text, &checkpoint)) {
            trace("stores %s", text);
            report_stored(&checkpoint);
        }
    }
    redisReply *reply = make_array(2);
    reply->element[0] = make_reply((redisReply){.type = REDIS_REPLY_INTEGER, .integer = outcome});
    reply->element[1] = make_text(stored);
    return reply;
}

static redisReply *list_fields(void)
{
    const struct hash *hash = nodes_checkpoints();
    redisReply *reply = make_array(2 * hash->count);
    for (size_t i = 0; i < hash->count; i++) {
        reply->element[2 * i] = make_text(hash->fields[i].name);
        reply->element[2 * i + 1] = make_text(hash->fields[i].value);
    }
    return reply;
}

/* One way, to the node or back. */
static bool travel(struct error *error)
{
    if (chance(15))
        fiber_wait(NULL, chance(5) ? pick(300) : pick(5));
    return (can_reach(SERVER_REDIS) && node_run_id(1) != 0 &&
            !(allowed_faults & LOST_REPLIES && chance(3))) ||
           error_set(error, "the connection is lost");
}

bool redis_client_pipeline(struct redis_client *client, struct redis_call *calls, size_t count,
                           struct error *error)
{
    (void)client;
    g_assert(count == 1);
    calls->reply = !travel(error) ? NULL : calls->script ? claim(calls->command.words + 2) : list_fields();
    if (calls->reply && !travel(error))
        redis_calls_free_replies(calls, count);
    return calls->reply;
}

redisReply *redis_client_call(struct redis_client *client, struct text key, struct redis_command command,
                              struct error *error)
{
    struct redis_call call = {key, command, .script = NULL};
    return redis_client_pipeline(client, &call, 1, error) ? call.reply : NULL;
}

static struct hash *this_directory(void)
{
    return &directories[this_process->name[0] - 'A'];
}

bool binlog_store_prepare(const char *directory, struct error *error)
{
    (void)directory, (void)error;
    return true;
}

static const char *file_name_of(const char *id)
{
    return arena_format(&schedule_arena, "binlog-%s", id);
}

bool binlog_store_has_file(const char *directory, const char *id)
{
    (void)directory;
    return *hash_get(this_directory(), file_name_of(id));
}

void binlog_store_remove_file(const char *directory, const char *id)
{
    (void)directory;
    if (!this_process->is_dead)
        hash_set(this_directory(), file_name_of(id), "");
}

bool binlog_store_write_file(const char *directory, const struct binlog_checkpoint *checkpoint,
                             struct error *error)
{
    (void)directory, (void)error;
    g_autoptr(GString) text = g_string_new(NULL);
    binlog_checkpoint_format(checkpoint, text);
    if (!this_process->is_dead)
        hash_set(this_directory(), file_name_of(checkpoint->reader.id), text->str);
    return true;
}

/* A listing is the number of names that it has given. */
GDir *g_dir_open(const char *path, unsigned flags, GError **error)
{
    (void)path, (void)flags, (void)error;
    return (GDir *)g_new0(size_t, 1);
}

const char *g_dir_read_name(GDir *listing)
{
    size_t *given = (size_t *)listing;
    return *given < this_directory()->count ? this_directory()->fields[(*given)++].name : NULL;
}

void g_dir_close(GDir *listing)
{
    g_free(listing);
}

gboolean g_file_get_contents(const char *path, char **contents, gsize *size, GError **error)
{
    (void)size, (void)error;
    *contents = g_strdup(hash_get(this_directory(), strrchr(path, '/') + 1));
    return true;
}
