#include "common/redis/client.h"

#include "common/clock.h"
#include "common/loop.h"
#include "common/redis/locator.h"

enum { MOST_ROUNDS = 12, TRUSTED_IDLE_MS = 1000, LOOP_INTERVAL_MS = 10, MIGRATION_PAUSE_MS = 10 };

struct redis_client {
    const struct redis_settings *settings;
    struct event_base *base; /* made at the first call, with the locator */
    struct redis_locator *locator;
    const struct redis_map *map;
    bool is_map_doubted;
    bool is_searching;
    GHashTable *links; /* by address */
    size_t replies_due;
    uint64_t epoch;
    int64_t last_used_ms;
    int64_t last_loop_ms;
    struct arena scratch; /* for one call */
    struct error failure;
};

/* One call's progress through redirections. */
struct call_attempt {
    struct redis_client *client;
    struct redis_call *call;
    struct redis_link *link;
    struct address target; /* no name: go by the map */
    bool is_asking;
    bool needs_source;
    bool is_settled;
};

void redis_script_init(struct redis_script *script, const char *source)
{
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA1, source, -1);
    script->source = source;
    g_strlcpy(script->digest, digest, sizeof script->digest);
}

static void on_located(void *context, const struct redis_map *map, bool has_changed)
{
    struct redis_client *client = context;
    client->map = map;
    client->epoch += has_changed;
    client->is_map_doubted &= !client->is_searching;
    client->is_searching = false;
}

static void on_search_failed(void *context, const char *address, const struct error *failure)
{
    struct redis_client *client = context;
    if (client->is_searching) {
        client->failure = *failure;
        error_prepend(&client->failure, "Redis at %s", address);
    }
    client->is_searching = false;
}

static void on_closed(void *context, const char *reason)
{
    (void)reason;
    struct redis_client *client = context;
    client->is_map_doubted = true;
    client->epoch++;
}

static bool open_loop(struct redis_client *client, struct error *error)
{
    static const struct redis_locator_events events = {on_located, on_search_failed};
    client->base = loop_new_small(error);
    if (!client->base)
        return error_prefix(error, "cannot connect to Redis");
    client->locator = redis_locator_new(client->base, client->settings, &events, client);
    return true;
}

const struct redis_map *redis_client_map(struct redis_client *client, struct error *error)
{
    if (!client->base && !open_loop(client, error))
        return NULL;
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms - client->last_loop_ms >= LOOP_INTERVAL_MS) {
        /* Most calls do without the loop, which notices closed connections and keeps the map current. */
        event_base_loop(client->base, EVLOOP_NONBLOCK);
        client->last_loop_ms = now_ms;
    }
    /* A failover may have gone by meanwhile, without closing any connection. */
    if (now_ms - client->last_used_ms > TRUSTED_IDLE_MS && client->settings->sentinel)
        client->is_map_doubted = true;
    client->last_used_ms = now_ms;
    if (client->is_map_doubted) {
        client->is_searching = true;
        redis_locator_refresh(client->locator);
        while (client->is_searching)
            event_base_loop(client->base, EVLOOP_ONCE);
    }
    /* With every Sentinel away, the primary last heard of is still the best guess. */
    if (client->map && client->settings->sentinel)
        client->is_map_doubted = false;
    if (!client->is_map_doubted)
        return client->map;
    *error = client->failure;
    return NULL;
}

void redis_client_doubt_map(struct redis_client *client)
{
    client->is_map_doubted = true;
}

size_t redis_client_primaries(struct redis_client *client, struct address **primaries, struct arena *arena,
                              struct error *error)
{
    const struct redis_map *map = redis_client_map(client, error);
    size_t count = map ? map->primary_count : 0;
    *primaries = ARENA_NEW(arena, struct address, count);
    for (size_t i = 0; i < count; i++)
        (*primaries)[i] = address_make(map->primaries[i].host, map->primaries[i].port, arena);
    return count;
}

static struct redis_link *link_to(struct redis_client *client, struct address address)
{
    struct redis_link *link = g_hash_table_lookup(client->links, address.name);
    if (!link) {
        link = redis_link_new(client->base, client->settings, address, REDIS_DATA, on_closed, client);
        g_hash_table_insert(client->links, (char *)redis_link_address(link).name, link);
    }
    return link;
}

static void on_reply(void *context, redisReply *reply)
{
    struct call_attempt *attempt = context;
    struct redis_client *client = attempt->client;
    client->replies_due--;
    attempt->call->reply = reply;
    if (reply) {
        redis_link_keep_reply(attempt->link);
        return;
    }
    client->failure = *redis_link_failure(attempt->link);
    error_prepend(&client->failure, "Redis at %s", redis_link_address(attempt->link).name);
}

static struct redis_command spell_out(struct call_attempt *attempt)
{
    const struct redis_call *call = attempt->call;
    if (!call->script)
        return call->command;
    struct text *words = arena_allocate(&attempt->client->scratch, (call->command.count + 2) * sizeof *words);
    words[0] = attempt->needs_source ? TEXT("EVAL") : TEXT("EVALSHA");
    words[1] = text_from(attempt->needs_source ? call->script->source : call->script->digest);
    memcpy(words + 2, call->command.words, call->command.count * sizeof *words);
    return (struct redis_command){words, call->command.count + 2};
}

static void send_attempt(struct call_attempt *attempt)
{
    struct redis_client *client = attempt->client;
    const struct redis_map *map = client->map;
    int owner = map->is_cluster ? map->owners[redis_slot_of(attempt->call->key)] : 0;
    /* For a slot without an owner, any node gives the right error. */
    attempt->link = link_to(client, attempt->target.name ? attempt->target : map->primaries[MAX(owner, 0)]);
    if (attempt->is_asking)
        redis_link_send(attempt->link, REDIS_COMMAND(TEXT("ASKING")), NULL, NULL);
    g_clear_pointer(&attempt->call->reply, freeReplyObject);
    redis_link_send(attempt->link, spell_out(attempt), on_reply, attempt);
    client->replies_due++;
}

/* Whether the reply asks for another try, which is then prepared. */
static bool prepare_retry(struct call_attempt *attempt, bool *should_pause)
{
    struct redis_client *client = attempt->client;
    const redisReply *reply = attempt->call->reply;
    enum redis_verdict verdict = reply ? redis_reply_verdict(reply) : REDIS_FAILED;
    switch (verdict) {
    case REDIS_MOVED:
    case REDIS_ASK:
        attempt->is_asking = verdict == REDIS_ASK;
        if (verdict == REDIS_MOVED)
            redis_locator_refresh(client->locator);
        return redis_reply_target(reply, redis_link_address(attempt->link).host, &attempt->target,
                                  &client->scratch);
    case REDIS_SPLIT:
        attempt->target = (struct address){0};
        attempt->is_asking = false;
        *should_pause = true;
        return g_str_has_prefix(reply->str, "TRYAGAIN");
    case REDIS_NO_SCRIPT:
        attempt->needs_source = true;
        return attempt->call->script;
    case REDIS_UNAVAILABLE:
        redis_link_drop(attempt->link, reply->str);
        return false;
    default:
        return false;
    }
}

static bool run_attempts(struct redis_client *client, struct call_attempt *attempts, size_t count,
                         struct error *error)
{
    for (int round = 0, unsettled = 1; unsettled > 0 && round < MOST_ROUNDS; round++) {
        for (size_t i = 0; i < count; i++) {
            if (!attempts[i].is_settled)
                send_attempt(&attempts[i]);
        }
        if (count == 1 || (count > 1 && !client->map->is_cluster))
            redis_link_exchange(attempts[0].link);
        while (client->replies_due > 0)
            event_base_loop(client->base, EVLOOP_ONCE);
        bool should_pause = false;
        unsettled = 0;
        for (size_t i = 0; i < count; i++) {
            attempts[i].is_settled = attempts[i].is_settled || !prepare_retry(&attempts[i], &should_pause);
            unsettled += !attempts[i].is_settled;
        }
        if (should_pause && unsettled > 0)
            g_usleep((gulong)MIGRATION_PAUSE_MS * 1000 * (gulong)round);
    }
    client->last_used_ms = clock_monotonic_ms();
    while (count > 0 && attempts[count - 1].call->reply)
        count--;
    if (count > 0)
        *error = client->failure;
    return count == 0;
}

static bool run_calls(struct redis_client *client, struct redis_call *calls, size_t count,
                      struct address target, struct error *error)
{
    arena_reset(&client->scratch);
    /* Copied, because it may point into a map that is about to be replaced. */
    if (target.name)
        target = address_make(target.host, target.port, &client->scratch);
    struct call_attempt *attempts = ARENA_NEW(&client->scratch, struct call_attempt, count);
    for (size_t i = 0; i < count; i++) {
        calls[i].reply = NULL;
        attempts[i] = (struct call_attempt){.client = client, .call = &calls[i], .target = target};
    }
    return redis_client_map(client, error) && run_attempts(client, attempts, count, error);
}

bool redis_client_pipeline(struct redis_client *client, struct redis_call *calls, size_t count,
                           struct error *error)
{
    return run_calls(client, calls, count, (struct address){0}, error);
}

void redis_calls_free_replies(struct redis_call *calls, size_t count)
{
    for (size_t i = 0; i < count; i++)
        g_clear_pointer(&calls[i].reply, freeReplyObject);
}

static redisReply *run_one(struct redis_client *client, struct redis_call call, struct address target,
                           struct error *error)
{
    if (!run_calls(client, &call, 1, target, error) || !call.reply)
        return NULL;
    if (call.reply->type != REDIS_REPLY_ERROR)
        return call.reply;
    redis_reply_fail(call.reply, error);
    freeReplyObject(call.reply);
    return NULL;
}

redisReply *redis_client_call(struct redis_client *client, struct text key, struct redis_command command,
                              struct error *error)
{
    return run_one(client, (struct redis_call){.key = key, .command = command}, (struct address){0}, error);
}

redisReply *redis_client_call_node(struct redis_client *client, struct address node,
                                   struct redis_command command, struct error *error)
{
    return run_one(client, (struct redis_call){.command = command}, node, error);
}

uint64_t redis_client_epoch(const struct redis_client *client)
{
    return client->epoch;
}

struct redis_client *redis_client_new(const struct redis_settings *settings)
{
    struct redis_client *client = g_new(struct redis_client, 1);
    *client = (struct redis_client){
        .settings = settings,
        .is_map_doubted = true,
        .links = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)redis_link_free),
        .last_used_ms = clock_monotonic_ms(),
    };
    return client;
}

void redis_client_free(struct redis_client *client)
{
    if (!client)
        return;
    g_hash_table_destroy(client->links);
    redis_locator_free(client->locator);
    g_clear_pointer(&client->base, event_base_free);
    arena_free(&client->scratch);
    g_free(client);
}
