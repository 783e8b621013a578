#include "common/redis/locator.h"

#include "common/backoff.h"
#include "common/clock.h"
#include "common/redis/link.h"
#include "common/redis/sentinel.h"
#include "common/timer.h"

enum {
    SENTINEL_INTERVAL_MS = 500, /* a demoted primary goes on acknowledging until Sentinel reaches it */
    CLUSTER_INTERVAL_MS = 2000,
    LEAST_INTERVAL_MS = 25,
    PATIENCE_MS = 500, /* before asking another node, when there is another */
};

struct redis_locator {
    struct event_base *base;
    const struct redis_settings *settings;
    const struct redis_locator_events *events;
    void *context;
    struct redis_map *map;
    struct timer *next_search;
    struct backoff backoff;
    int64_t last_search_ms;
    bool is_searching;
    bool is_doubted; /* a refresh was asked for since the search began */

    struct sentinel_poll *sentinels;
    struct redis_link *informant; /* the node that is asked for the slots */
    struct timer *next_informant;
    size_t turn;
    size_t attempts;
    bool has_pinged; /* the informant, after it hung up */
    struct error failure;
};

static void finish_search(void *context, struct redis_map *map, const char *address,
                          const struct error *failure)
{
    struct redis_locator *locator = context;
    locator->is_searching = false;
    if (!map) {
        timer_fire_within(locator->next_search, backoff_next_ms(&locator->backoff));
        locator->events->failed(locator->context, address, failure);
        return;
    }
    backoff_reset(&locator->backoff);
    if (locator->is_doubted)
        timer_fire_within(locator->next_search, LEAST_INTERVAL_MS);
    else if (locator->sentinels || map->is_cluster)
        timer_fire_within(locator->next_search,
                          locator->sentinels ? SENTINEL_INTERVAL_MS : CLUSTER_INTERVAL_MS);
    bool has_changed = !locator->map || !redis_map_equal(locator->map, map);
    struct redis_map *discarded = has_changed ? locator->map : map;
    if (has_changed)
        locator->map = map;
    locator->events->located(locator->context, locator->map, has_changed);
    redis_map_free(discarded);
}

static size_t count_candidates(const struct redis_locator *locator)
{
    return locator->settings->seed_count +
           (locator->map && locator->map->is_cluster ? locator->map->member_count : 0);
}

static struct address candidate(const struct redis_locator *locator)
{
    size_t index = locator->turn % count_candidates(locator);
    size_t seeds = locator->settings->seed_count;
    return index < seeds ? locator->settings->seeds[index] : locator->map->members[index - seeds];
}

static struct redis_map *read_slots(struct redis_locator *locator, const redisReply *reply)
{
    struct address asked = redis_link_address(locator->informant);
    if (reply && reply->type != REDIS_REPLY_ERROR)
        return redis_map_of_cluster(reply, asked.host, &locator->failure);
    /* A server that is no Cluster, or a service that hides the command, says so with ERR or NOPERM. */
    bool was_cluster = locator->map && locator->map->is_cluster;
    if (reply && !was_cluster && redis_reply_verdict(reply) == REDIS_FAILED &&
        !strstr(reply->str, "max number of clients") && !g_str_has_prefix(reply->str, "DENIED "))
        return redis_map_of_one(locator->settings->url.address);
    redis_link_explain(locator->informant, reply, &locator->failure);
    return NULL;
}

static void on_slots(void *context, redisReply *reply);

static void on_ping(void *context, redisReply *reply)
{
    struct redis_locator *locator = context;
    if (locator->informant && reply)
        redis_link_send(locator->informant, REDIS_COMMAND(TEXT("CLUSTER"), TEXT("SLOTS")), on_slots, locator);
    else if (locator->informant)
        timer_fire_within(locator->next_informant, 0);
}

/* twemproxy hangs up on a command that it doesn't know. A PING tells that from a server that is away. */
static bool suspects_twemproxy(struct redis_locator *locator)
{
    if (locator->map || clock_monotonic_ms() - locator->last_search_ms >= locator->settings->timeout_ms / 2)
        return false;
    if (locator->has_pinged) {
        error_write(&locator->failure,
                    "it answers PING but hangs up on CLUSTER SLOTS, as twemproxy does; twemproxy is not "
                    "supported, since it has no SCAN and no streams");
        locator->failure.code = ERROR_PROXY;
        return false;
    }
    locator->has_pinged = true;
    redis_link_send(locator->informant, REDIS_COMMAND(TEXT("PING")), on_ping, locator);
    return true;
}

static void on_slots(void *context, redisReply *reply)
{
    struct redis_locator *locator = context;
    if (!locator->informant)
        return;
    struct redis_map *map = read_slots(locator, reply);
    if (!reply && suspects_twemproxy(locator))
        return;
    if (!map) {
        timer_fire_within(locator->next_informant, 0);
        return;
    }
    timer_cancel(locator->next_informant);
    if (!map->is_cluster)
        redis_link_drop(locator->informant, "there is nothing to watch");
    finish_search(locator, map, NULL, NULL);
}

static void dismiss_informant(struct redis_locator *locator)
{
    redis_link_free(g_steal_pointer(&locator->informant));
    locator->turn++;
}

static void ask_informant(struct redis_locator *locator)
{
    if (!locator->informant)
        locator->informant =
            redis_link_new(locator->base, locator->settings, candidate(locator), REDIS_DATA, NULL, NULL);
    locator->has_pinged = false;
    error_write(&locator->failure, "it is slow to answer");
    redis_link_send(locator->informant, REDIS_COMMAND(TEXT("CLUSTER"), TEXT("SLOTS")), on_slots, locator);
    /* The last one gets all the time there is, so that a slow network is not mistaken for a dead Cluster. */
    if (++locator->attempts < count_candidates(locator))
        timer_fire_within(locator->next_informant, PATIENCE_MS);
}

static void replace_informant(void *context)
{
    struct redis_locator *locator = context;
    if (locator->attempts >= count_candidates(locator)) {
        finish_search(locator, NULL, redis_link_address(locator->informant).name, &locator->failure);
        dismiss_informant(locator);
        return;
    }
    dismiss_informant(locator);
    ask_informant(locator);
}

static void search(void *context)
{
    struct redis_locator *locator = context;
    if (locator->is_searching)
        return;
    /* The informant may be the node that is cut off, and so the last to know. */
    if (locator->is_doubted && locator->informant && locator->map && locator->map->is_cluster)
        dismiss_informant(locator);
    locator->is_searching = true;
    locator->is_doubted = false;
    locator->last_search_ms = clock_monotonic_ms();
    locator->attempts = 0;
    if (locator->sentinels)
        sentinel_poll_ask(locator->sentinels);
    else
        ask_informant(locator);
}

void redis_locator_refresh(struct redis_locator *locator)
{
    locator->is_doubted = true;
    if (!locator->is_searching)
        timer_fire_within(locator->next_search,
                          MAX(locator->last_search_ms + LEAST_INTERVAL_MS - clock_monotonic_ms(), 0));
}

struct redis_locator *redis_locator_new(struct event_base *base, const struct redis_settings *settings,
                                        const struct redis_locator_events *events, void *context)
{
    struct redis_locator *locator = g_new(struct redis_locator, 1);
    *locator = (struct redis_locator){
        .base = base,
        .settings = settings,
        .events = events,
        .context = context,
        .next_search = timer_new(base, search, locator),
        .next_informant = timer_new(base, replace_informant, locator),
        .sentinels = settings->sentinel ? sentinel_poll_new(base, settings, finish_search, locator) : NULL,
    };
    timer_fire_within(locator->next_search, 0);
    return locator;
}

void redis_locator_free(struct redis_locator *locator)
{
    if (!locator)
        return;
    dismiss_informant(locator);
    sentinel_poll_free(locator->sentinels);
    timer_free(locator->next_search);
    timer_free(locator->next_informant);
    redis_map_free(locator->map);
    g_free(locator);
}
