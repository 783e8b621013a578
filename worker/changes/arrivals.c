#include "worker/changes/arrivals.h"

#include "common/clock.h"
#include "common/hash_table.h"
#include "common/thread.h"

enum { MOST_BYTES = 16 * 1024 * 1024 };

struct arrival_batch {
    GHashTable *set; /* of struct arrival */
    struct arrival *last;
    struct arena arena;
};

struct arrivals {
    GMutex lock;
    struct arrival_batch batch;
};

static unsigned hash_arrival(const void *key)
{
    const struct arrival *arrival = key;
    return text_key_hash(&arrival->database) * 31 + text_key_hash(&arrival->name);
}

static int equal_arrivals(const void *left_key, const void *right_key)
{
    const struct arrival *left = left_key, *right = right_key;
    return text_equal(left->name, right->name) && text_equal(left->database, right->database);
}

static void free_batch(struct arrival_batch *batch)
{
    g_clear_pointer(&batch->set, g_hash_table_destroy);
    arena_free(&batch->arena);
}

struct arrivals *arrivals_new(void)
{
    struct arrivals *arrivals = g_new0(struct arrivals, 1);
    g_mutex_init(&arrivals->lock);
    return arrivals;
}

void arrivals_free(struct arrivals *arrivals)
{
    free_batch(&arrivals->batch);
    g_mutex_clear(&arrivals->lock);
    g_free(arrivals);
}

/* NULL if the batch is full. */
static struct arrival *find(struct arrival_batch *batch, struct text database, struct text name)
{
    const struct arrival key = {.database = database, .name = name};
    if (batch->last && equal_arrivals(batch->last, &key))
        return batch->last;
    if (!batch->set)
        batch->set = g_hash_table_new(hash_arrival, equal_arrivals);
    batch->last = g_hash_table_lookup(batch->set, &key);
    if (!batch->last && batch->arena.reserved < MOST_BYTES) {
        batch->last = ARENA_NEW(&batch->arena, struct arrival, 1);
        batch->last->database = arena_copy(&batch->arena, database);
        batch->last->name = arena_copy(&batch->arena, name);
        g_hash_table_add(batch->set, batch->last);
    }
    return batch->last;
}

static void note_replaced_tables(struct arrivals *arrivals, const struct change_event *event, int64_t now_ms)
{
    MUTEX_HOLD(&arrivals->lock);
    for (size_t i = 0; i < event->table_change_count; i++) {
        const struct table_change *change = &event->table_changes[i];
        bool is_replaced =
            change->kind == TABLE_REPLACED && change->database.size > 0 && change->table.size > 0;
        struct arrival *arrival =
            is_replaced ? find(&arrivals->batch, change->database, change->table) : NULL;
        if (arrival)
            arrival->swept_ms = now_ms;
    }
}

void arrivals_note(struct arrivals *arrivals, const struct change_event *event, struct text topic,
                   int64_t timestamp_ms, int64_t now_ms)
{
    if (event->operation == CHANGE_TABLES && !event->is_snapshot)
        note_replaced_tables(arrivals, event, now_ms);
    /* DDL may come through a topic that works while that of the table's rows doesn't. */
    if (event->row_count == 0 && !event->is_heartbeat &&
        (event->operation != CHANGE_GAP || event->table.size == 0))
        return;
    bool has_database_time = event->facts.commit_time_ms > 0 && !event->is_snapshot && !event->is_heartbeat;
    int64_t time_ms = has_database_time  ? event->facts.commit_time_ms
                      : timestamp_ms > 0 ? timestamp_ms
                                         : clock_wall_ms();
    MUTEX_HOLD(&arrivals->lock);
    struct arrival *arrival = event->is_heartbeat ? find(&arrivals->batch, TEXT(""), topic)
                                                  : find(&arrivals->batch, event->database, event->table);
    if (arrival) {
        arrival->oldest_ms = arrival->oldest_ms ? MIN(arrival->oldest_ms, time_ms) : time_ms;
        arrival->newest_ms = MAX(arrival->newest_ms, time_ms);
        arrival->last_ms = time_ms;
        arrival->has_database_time = has_database_time;
        arrival->arrived_ms = now_ms;
    }
}

void arrivals_take(struct arrivals *arrivals, void (*visit)(void *context, const struct arrival *arrival),
                   void *context)
{
    g_mutex_lock(&arrivals->lock);
    struct arrival_batch batch = arrivals->batch;
    arrivals->batch = (struct arrival_batch){0};
    g_mutex_unlock(&arrivals->lock);
    if (!batch.set)
        return;
    FOR_EACH_KEY (struct arrival, arrival, batch.set)
        visit(context, arrival);
    free_batch(&batch);
}
