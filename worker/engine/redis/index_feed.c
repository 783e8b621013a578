#include "worker/engine/redis/index_feed.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/timer.h"
#include "worker/engine/redis/tracked_node.h"
#include "worker/session/key_scan.h"

enum {
    /* Between syncs, so that many prefixes share one. A Cluster's costs more. */
    PAUSE_MS = 4,
    CLUSTER_PAUSE_MS = 15,
    PAUSE_PER_PRIMARY_MS = 2, /* each is asked for CLUSTER NODES, which has a line for every node */
    IDLE_SYNC_MS = 1000,
    NODE_POLL_MS = 50,
    CHECKS_PER_SYNC = 2048,
    MOST_UNCOVERED_SYNCS = 3,
    FIRST_RECONNECT_MS = 50,
    LONGEST_RECONNECT_MS = 60 * 1000,
    FIRST_READMIT_MS = 2000,
    LONGEST_READMIT_MS = 60 * 60 * 1000,
};

/* Redis sends notices when its event loop comes round, which can be after the reply to a PING that it read in
 * the same round. So the PING that flushes them always follows the reply to some other command. */
enum phase {
    PHASE_DOWN,
    PHASE_SUBSCRIBING,
    PHASE_PROBING,
    PHASE_IDLE,
    /* A sync. A lease may be filled before its table is read, so the last two repeat. */
    PHASE_SURVEYING,
    PHASE_FLUSHING,
    PHASE_READING_LEASES,
};

/* A wait that doubles, and starts again after a time without failures. */
struct retry {
    int64_t wait_ms, at_ms;
};

struct index_feed {
    struct event_base *base;
    const struct redis_settings *redis;
    struct sweeper_options options;
    struct key_index *index;
    const struct index_feed_events *events;
    void *context;
    struct timer *next_step;

    struct tracking tracking;
    GPtrArray *nodes; /* of struct tracked_node, one for each of the router's */
    enum phase phase;
    bool wants_sync, has_synced;
    bool has_read_leases; /* in this sync */
    unsigned uncovered_syncs;
    int64_t last_sync_ms;
    bool is_scanning;
    struct retry reconnect, readmit;
    char *trouble; /* of the connections */
    enum log_level trouble_level;
    char *overflow; /* while a root is dropped */
};

static void put_off(struct retry *retry, int64_t first_ms, int64_t longest_ms)
{
    int64_t now_ms = clock_monotonic_ms();
    bool is_new = retry->wait_ms == 0 || now_ms - retry->at_ms > longest_ms;
    retry->wait_ms = is_new ? first_ms : MIN(2 * retry->wait_ms, longest_ms);
    retry->at_ms = now_ms + retry->wait_ms;
}

/* It is called from the links' handlers, so the next step closes them. */
static void break_feed(void *context, bool is_refusal, const char *reason)
{
    struct index_feed *feed = context;
    if (feed->phase == PHASE_DOWN)
        return;
    feed->trouble_level = g_strcmp0(feed->trouble, reason) == 0 ? LOG_LEVEL_DEBUG
                          : is_refusal                          ? LOG_LEVEL_WARNING
                                                                : LOG_LEVEL_INFO;
    g_free(feed->trouble);
    feed->trouble = g_strdup(reason);
    feed->phase = PHASE_DOWN;
    feed->tracking.is_broken = true;
    key_index_clear(feed->index);
    put_off(&feed->reconnect, FIRST_RECONNECT_MS, LONGEST_RECONNECT_MS);
    timer_fire_within(feed->next_step, 0);
}

static void disconnect(struct index_feed *feed)
{
    feed->tracking.is_broken = true;
    g_ptr_array_set_size(feed->nodes, 0);
    feed->tracking.awaited = 0;
    feed->is_scanning = feed->wants_sync = feed->has_synced = false;
}

static void connect_when_due(struct index_feed *feed)
{
    const GPtrArray *nodes = router_nodes(feed->options.router);
    int64_t wait_ms = feed->reconnect.at_ms - clock_monotonic_ms();
    bool are_all_up = nodes->len > 0;
    for (unsigned i = 0; i < nodes->len; i++)
        are_all_up &= ((const struct node *)nodes->pdata[i])->state == NODE_UP;
    if (wait_ms > 0 || !are_all_up) {
        timer_fire_within(feed->next_step, wait_ms > 0 ? wait_ms : NODE_POLL_MS);
        return;
    }
    feed->phase = PHASE_SUBSCRIBING;
    feed->tracking.is_broken = false;
    feed->tracking.is_cluster = router_is_cluster(feed->options.router);
    for (unsigned i = 0; i < nodes->len; i++)
        g_ptr_array_add(feed->nodes,
                        tracked_node_new(feed->base, feed->redis, nodes->pdata[i], &feed->tracking));
}

static void enter(struct index_feed *feed, enum phase phase, void (*ask)(struct tracked_node *node))
{
    feed->phase = phase;
    for (unsigned i = 0; i < feed->nodes->len; i++)
        ask(feed->nodes->pdata[i]);
}

static void check_doubtful_keys(struct index_feed *feed)
{
    const struct router *router = feed->options.router;
    for (int i = 0; i < CHECKS_PER_SYNC; i++) {
        struct text key = key_index_begin_check(feed->index, &feed->tracking.arena);
        if (!key.data)
            return;
        const struct node *owner = router_owner_of(router, router_slot_of(router, key));
        /* Any other node answers with a redirection, which leaves the key in. */
        unsigned at = feed->nodes->len - 1;
        while (at > 0 && !tracked_node_is_of(feed->nodes->pdata[at], owner))
            at--;
        tracked_node_check_key(feed->nodes->pdata[at], key);
    }
}

static void begin_sync(struct index_feed *feed)
{
    feed->wants_sync = feed->has_read_leases = feed->tracking.has_missed_table = false;
    feed->tracking.owned = feed->tracking.headed_for = (struct slot_set){0};
    arena_reset(&feed->tracking.arena);
    feed->events->sync_began(feed->context);
    enter(feed, PHASE_SURVEYING, tracked_node_survey);
    if (key_index_wants_checks(feed->index))
        check_doubtful_keys(feed);
}

/* A key that moves is announced by its new node, so a reshard is harmless among the tracked nodes. */
static bool are_slots_covered(const struct index_feed *feed)
{
    const GPtrArray *nodes = router_nodes(feed->options.router);
    uint64_t uncovered = 0;
    for (unsigned i = 0; feed->tracking.is_cluster && i < nodes->len; i++) {
        const struct slot_set *slots = &((const struct node *)nodes->pdata[i])->slots;
        for (size_t word = 0; word < G_N_ELEMENTS(slots->words); word++)
            uncovered |= slots->words[word] &
                         ~(feed->tracking.owned.words[word] & feed->tracking.headed_for.words[word]);
    }
    return uncovered == 0;
}

static void end_sync(struct index_feed *feed)
{
    bool is_complete = are_slots_covered(feed);
    feed->phase = PHASE_IDLE;
    feed->has_synced = true;
    feed->last_sync_ms = clock_monotonic_ms();
    feed->uncovered_syncs = is_complete ? 0 : feed->uncovered_syncs + 1;
    if (!is_complete)
        router_refresh_topology(feed->options.router);
    /* The nodes answer at different moments, so a slot that changes hands can seem to have no owner. */
    if (!is_complete && index_feed_covers_slots(feed))
        feed->wants_sync = true;
    else
        feed->events->sync_ended(feed->context, is_complete);
}

static bool sync_when_due(struct index_feed *feed)
{
    int64_t pause_ms = !feed->wants_sync && !key_index_wants_checks(feed->index) ? IDLE_SYNC_MS
                       : feed->tracking.is_cluster
                           ? MAX(CLUSTER_PAUSE_MS, PAUSE_PER_PRIMARY_MS * feed->nodes->len)
                           : PAUSE_MS;
    int64_t wait_ms = feed->last_sync_ms + pause_ms - clock_monotonic_ms();
    if (wait_ms > 0)
        timer_fire_within(feed->next_step, wait_ms);
    else
        begin_sync(feed);
    return wait_ms <= 0;
}

/* Once every node has answered. Returns false if there is nothing to do yet. */
static bool leave_phase(struct index_feed *feed)
{
    switch (feed->phase) {
    case PHASE_DOWN:
        break;
    case PHASE_SUBSCRIBING:
        enter(feed, PHASE_PROBING, tracked_node_probe);
        break;
    case PHASE_PROBING:
        begin_sync(feed);
        break;
    case PHASE_IDLE:
        return sync_when_due(feed);
    case PHASE_SURVEYING:
    case PHASE_READING_LEASES:
        enter(feed, PHASE_FLUSHING, tracked_node_flush);
        break;
    case PHASE_FLUSHING:
        if (!feed->has_read_leases || feed->tracking.has_missed_table) {
            feed->has_read_leases = true;
            feed->tracking.has_missed_table = false;
            feed->tracking.read_tables = (struct slot_set){0};
            enter(feed, PHASE_READING_LEASES, tracked_node_read_leases);
            if (feed->tracking.awaited > 0)
                key_index_forget_leases(feed->index, &feed->tracking.read_tables);
        }
        if (feed->tracking.awaited == 0)
            end_sync(feed);
        break;
    }
    return true;
}

static void readmit_when_due(struct index_feed *feed)
{
    const struct index_root *root = key_index_find_root(feed->index, ROOT_DROPPED);
    if (root && !feed->overflow) {
        AUTO_ARENA(arena);
        feed->overflow = g_strdup_printf("the keys under \"%s\" don't fit in `prefix_index`",
                                         key_printable(root->name.text, &arena));
        put_off(&feed->readmit, FIRST_READMIT_MS, LONGEST_READMIT_MS);
        if (feed->readmit.wait_ms == FIRST_READMIT_MS)
            log_warning("invalidate: some prefixes are swept, because %s", feed->overflow);
    } else if (root && clock_monotonic_ms() >= feed->readmit.at_ms) {
        key_index_readmit(feed->index);
        g_clear_pointer(&feed->overflow, g_free);
    }
}

static void advance_scan(struct index_feed *feed)
{
    bool is_pointless = !key_index_find_root(feed->index, ROOT_SCANNING), is_over = true;
    for (unsigned i = 0; feed->is_scanning && i < feed->nodes->len; i++)
        is_over &= tracked_node_advance_scan(feed->nodes->pdata[i], is_pointless);
    if (!is_over)
        return;
    if (feed->is_scanning && !is_pointless) {
        key_index_end_scan(feed->index);
        log_info("invalidate: the index of prefixes is built, with %zu keys",
                 key_index_summary(feed->index).keys);
    }
    feed->is_scanning = key_index_find_root(feed->index, ROOT_UNSCANNED);
    if (!feed->is_scanning) {
        g_clear_pointer(&feed->trouble, g_free);
        return;
    }
    struct key_name prefix = key_index_begin_scan(feed->index);
    for (unsigned i = 0; i < feed->nodes->len; i++)
        tracked_node_begin_scan(feed->nodes->pdata[i], prefix, feed->options.keys_per_second);
}

static void advance(void *context)
{
    struct index_feed *feed = context;
    if (feed->nodes->len != router_nodes(feed->options.router)->len)
        break_feed(feed, false, "Redis has a new node");
    if (feed->phase == PHASE_DOWN) {
        if (feed->nodes->len > 0)
            log_write(feed->trouble_level,
                      "invalidate: prefixes are swept until their index is built, because %s", feed->trouble);
        disconnect(feed);
        feed->events->sync_ended(feed->context, false);
        connect_when_due(feed);
        return;
    }
    while (feed->tracking.awaited == 0 && feed->phase != PHASE_DOWN && leave_phase(feed)) {
    }
    if (!feed->has_synced || feed->phase == PHASE_DOWN)
        return;
    readmit_when_due(feed);
    advance_scan(feed);
}

struct index_feed *index_feed_new(struct event_base *base, const struct redis_settings *redis,
                                  const struct sweeper_options *options, struct key_index *index,
                                  const struct index_feed_events *events, void *context)
{
    struct index_feed *feed = g_new(struct index_feed, 1);
    *feed = (struct index_feed){.base = base,
                                .redis = redis,
                                .options = *options,
                                .index = index,
                                .events = events,
                                .context = context,
                                .next_step = timer_new(base, advance, feed),
                                .nodes = g_ptr_array_new_with_free_func((GDestroyNotify)tracked_node_free)};
    feed->tracking = (struct tracking){.index = index,
                                       .protected_keys = options->protected_keys,
                                       .next_step = feed->next_step,
                                       .broke = break_feed,
                                       .context = feed};
    timer_fire_within(feed->next_step, 0);
    return feed;
}

void index_feed_free(struct index_feed *feed)
{
    if (!feed)
        return;
    disconnect(feed);
    g_ptr_array_unref(feed->nodes);
    arena_free(&feed->tracking.arena);
    timer_free(feed->next_step);
    g_free(feed->trouble);
    g_free(feed->overflow);
    g_free(feed);
}

void index_feed_want_sync(struct index_feed *feed)
{
    if (!feed->wants_sync)
        timer_fire_within(feed->next_step, 0);
    feed->wants_sync = true;
}

void index_feed_lose_node(struct index_feed *feed)
{
    break_feed(feed, false, "a connection to Redis has ended");
}

bool index_feed_covers_slots(const struct index_feed *feed)
{
    return feed->uncovered_syncs < MOST_UNCOVERED_SYNCS;
}

const char *index_feed_trouble(const struct index_feed *feed)
{
    if (!feed->trouble && !index_feed_covers_slots(feed))
        return "a slot is on a node that isn't known yet, or is migrating to one";
    return feed->trouble ? feed->trouble : feed->overflow;
}
