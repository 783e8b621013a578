/* Takes the place of common/redis/link.c and locator.c. Commands and replies take a moment each way, and a
 * connection can end between any two. */
#include "common/redis/locator.h"
#include "common/timer.h"
#include "tests/simulation/cache/nodes.h"

enum { MAP_INTERVAL_MS = 2000 };

struct exchange {
    struct exchange *next;
    struct redis_command command;
    redis_handler *handler;
    void *context;
    redisReply *reply; /* once it has run */
};

struct redis_link {
    struct address address;
    void (*closed)(void *context, const char *reason);
    void *context;
    struct timer *travel;
    bool is_open, is_broken, is_asking;
    int run_id; /* of the node when it connected */
    struct exchange *first, *last;
    struct error failure;
    struct arena arena;
};

static GQueue links;

static void disconnect(struct redis_link *link)
{
    struct exchange *waiting = g_steal_pointer(&link->first);
    link->is_open = link->is_broken = link->is_asking = false;
    for (; waiting; waiting = waiting->next) {
        if (waiting->handler)
            waiting->handler(waiting->context, NULL);
    }
}

void redis_link_drop(struct redis_link *link, const char *reason)
{
    if (!link->is_open)
        return;
    trace("loses its connection to node %d", link->address.port - 1);
    error_write(&link->failure, "%s", reason);
    disconnect(link);
    if (link->closed)
        link->closed(link->context, link->failure.message);
}

/* Hands over the replies that have come, and then has the node run the commands that have none. */
static void travel(void *context)
{
    struct redis_link *link = context;
    if (!link->first)
        arena_reset(&link->arena);
    while (link->first && link->first->reply && !(link->is_broken && chance(50))) {
        struct exchange *answered = link->first;
        link->first = answered->next;
        if (answered->handler)
            answered->handler(answered->context, answered->reply);
    }
    bool is_lost =
        !can_reach(SERVER_REDIS) || link->run_id == 0 || link->run_id != node_run_id(link->address.port);
    for (struct exchange *sent = link->first; sent && !is_lost && !(link->is_broken && chance(30));
         sent = sent->next) {
        if (!sent->reply)
            sent->reply = node_execute(link->address.port, sent->command, link->is_asking, &link->arena);
        link->is_asking = text_is(sent->command.words[0], "ASKING");
    }
    if (is_lost || link->is_broken)
        redis_link_drop(link, "the connection has ended");
    else if (link->first)
        timer_fire_within(link->travel, chance(3) ? pick(200) : pick(3));
    else
        arena_reset(&link->arena);
}

void redis_link_send(struct redis_link *link, struct redis_command command, redis_handler *handler,
                     void *context)
{
    if (!link->is_open)
        link->run_id = node_run_id(link->address.port);
    link->is_open = true;
    struct text *words = ARENA_NEW(&link->arena, struct text, command.count);
    for (size_t i = 0; i < command.count; i++)
        words[i] = arena_copy(&link->arena, command.words[i]);
    struct exchange *exchange = ARENA_NEW(&link->arena, struct exchange, 1);
    *exchange = (struct exchange){.command = {words, command.count}, .handler = handler, .context = context};
    *(link->first ? &link->last->next : &link->first) = exchange;
    link->last = exchange;
    timer_fire_within(link->travel, pick(3));
}

void links_break_one(void)
{
    struct redis_link *link = g_queue_peek_nth(&links, (unsigned)pick((int)links.length + 1));
    if (link && link->is_open) {
        link->is_broken = true;
        timer_fire_within(link->travel, pick(150));
    }
}

/* The others notice when they next send. */
void links_notice_restarts(void)
{
    for (GList *item = links.head; item; item = item->next) {
        if (chance(50))
            timer_fire_within(((struct redis_link *)item->data)->travel, 0);
    }
}

struct redis_link *redis_link_new(struct event_base *base, const struct redis_settings *settings,
                                  struct address address, enum redis_role role,
                                  void (*closed)(void *context, const char *reason), void *context)
{
    (void)settings, (void)role;
    struct redis_link *link = g_new(struct redis_link, 1);
    *link = (struct redis_link){.address = address_make(address.host, address.port, &schedule_arena),
                                .closed = closed,
                                .context = context,
                                .travel = timer_new(base, travel, link)};
    g_queue_push_tail(&links, link);
    return link;
}

void redis_link_free(struct redis_link *link)
{
    disconnect(link);
    g_assert(!link->is_open); /* no handler may send on it */
    g_queue_remove(&links, link);
    timer_free(link->travel);
    arena_free(&link->arena);
    g_free(link);
}

struct address redis_link_address(const struct redis_link *link)
{
    return link->address;
}

const struct error *redis_link_failure(const struct redis_link *link)
{
    return &link->failure;
}

struct redis_locator {
    const struct redis_locator_events *events;
    void *context;
    struct timer *search;
    struct redis_map *map;
};

static void search(void *context)
{
    struct redis_locator *locator = context;
    timer_fire_within(locator->search, can_reach(SERVER_REDIS) ? MAP_INTERVAL_MS : 100);
    if (!can_reach(SERVER_REDIS))
        return;
    struct redis_map *other = nodes_map();
    bool has_changed = !locator->map || other->primary_count != locator->map->primary_count ||
                       memcmp(other->owners, locator->map->owners, sizeof other->owners) != 0;
    for (size_t i = 0; !has_changed && i < other->primary_count; i++)
        has_changed = other->primaries[i].port != locator->map->primaries[i].port;
    if (has_changed) {
        struct redis_map *found = other;
        other = locator->map;
        locator->map = found;
    }
    locator->events->located(locator->context, locator->map, has_changed);
    redis_map_free(other);
}

struct redis_locator *redis_locator_new(struct event_base *base, const struct redis_settings *settings,
                                        const struct redis_locator_events *events, void *context)
{
    (void)settings;
    struct redis_locator *locator = g_new(struct redis_locator, 1);
    *locator = (struct redis_locator){events, context, timer_new(base, search, locator), NULL};
    timer_fire_within(locator->search, pick(10));
    return locator;
}

void redis_locator_free(struct redis_locator *locator)
{
    timer_free(locator->search);
    redis_map_free(locator->map);
    g_free(locator);
}

void redis_locator_refresh(struct redis_locator *locator)
{
    timer_fire_within(locator->search, pick_between(25, 100));
}
