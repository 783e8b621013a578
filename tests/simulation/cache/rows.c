#include "tests/simulation/cache/rows.h"

#include "tests/simulation/kafka/topic.h"
#include "worker/engine/visibility/watch.h"
#include "worker/invalidate/feed_watch/watch.h"
#include "worker/rules/catalog_cache.h"

struct change changes[MOST_CHANGES];
int change_count;
static const struct change *latest[ROWS];
static void (*publish_change)(struct change *change);

void rows_begin(void (*publish)(struct change *change))
{
    publish_change = publish;
    change_count = 0;
    memset(latest, 0, sizeof latest);
}

static void cache_old_row(void *context)
{
    const struct change *change = context;
    trace("a slow reader caches version %d of row:%d", change->version - 1, change->row);
    cache_row(change->row, change->version - 1);
}

static struct change *add_change(int row, bool is_slow)
{
    static const struct change first = {.version = 1};
    const struct change *last = latest[row] ? latest[row] : &first;
    g_assert(change_count < MOST_CHANGES);
    struct change *change = &changes[change_count];
    *change = (struct change){.row = row, .version = last->version + 1, .sent_ms = time_now_ms};
    change->on_primary_ms = time_now_ms + (is_slow && chance(50) ? pick(4000) : pick(3));
    change->is_xa = is_slow && chance(30);
    change->everywhere_ms = change->on_primary_ms + (is_slow && chance(50) ? pick(3000) : pick(20));
    change->everywhere_ms = MAX(change->everywhere_ms, last->everywhere_ms);
    latest[row] = change;
    trace("change %d gives row:%d version %d, which all can read in %" G_GINT64_FORMAT " ms", change_count,
          row, change->version, change->everywhere_ms - time_now_ms);
    if (chance(60))
        call_later(change->everywhere_ms - time_now_ms + pick(SECOND_DELETE_AFTER_MS), cache_old_row, change);
    change_count++;
    return change;
}

void rows_change_one(bool is_slow)
{
    int row = pick(ROWS);
    bool is_locked = latest[row] && latest[row]->on_primary_ms > time_now_ms;
    if (!is_locked && change_count < MOST_CHANGES / 2) /* each may yet be undone */
        publish_change(add_change(row, is_slow));
}

void rows_undo(struct change *lost, bool leaves_trace)
{
    trace("change %d is lost", (int)(lost - changes));
    lost->is_beyond_reach = true;
    add_change(lost->row, false)->is_beyond_reach = !leaves_trace;
}

void rows_publish_to_topic(struct change *change)
{
    const char *event = arena_format(
        &schedule_arena,
        "{\"database\":\"shop\",\"table\":\"rows\",\"type\":\"insert\",\"ts\":1,\"data\":{\"id\":%d}}",
        change->row);
    topic_produce(change->row % PARTITIONS, (int)(change - changes), text_from(event));
}

/* The rest takes the place of the product's threads that ask MySQL. */

struct visibility_watch {
    struct visibility known;
};

struct visibility_watch *visibility_watch_new(const struct configuration *configuration)
{
    (void)configuration;
    return g_new0(struct visibility_watch, 1);
}

void visibility_watch_free(struct visibility_watch *watch)
{
    g_free(watch);
}

void visibility_watch_want(struct visibility_watch *watch, int64_t time_ms)
{
    (void)watch, (void)time_ms;
}

struct visibility visibility_watch_read(const struct visibility_watch *watch)
{
    struct visibility *known = &((struct visibility_watch *)watch)->known;
    if (!can_reach(SERVER_MYSQL))
        return *known;
    *known = (struct visibility){time_now_ms, time_now_ms, time_now_ms};
    for (const struct change *change = changes; change < changes + change_count; change++) {
        if (change->everywhere_ms <= time_now_ms)
            continue;
        known->settled_ms = MIN(known->settled_ms, change->sent_ms);
        if (!change->is_xa)
            known->everywhere_ms = MIN(known->everywhere_ms, change->sent_ms);
        if (!change->is_xa && change->on_primary_ms > time_now_ms)
            known->on_primary_ms = MIN(known->on_primary_ms, change->sent_ms);
    }
    return *known;
}

/* The rule states its column's type. */
struct catalog_cache *catalog_cache_new(const struct mysql_settings *mysql, void (*wake)(void *context),
                                        void *context)
{
    (void)mysql, (void)wake, (void)context;
    return NULL;
}

struct feed_watch *feed_watch_start(struct event_base *base, const struct configuration *configuration,
                                    rd_kafka_t *client, struct binlog_live *binlog,
                                    const struct engine *engine, bool dry_run)
{
    (void)base, (void)configuration, (void)client, (void)binlog, (void)engine, (void)dry_run;
    return NULL;
}

struct arrivals *feed_watch_arrivals(struct feed_watch *watch)
{
    (void)watch;
    return NULL;
}

void feed_watch_finish(struct feed_watch *watch)
{
    (void)watch;
}

void feed_watch_free(struct feed_watch *watch)
{
    (void)watch;
}
