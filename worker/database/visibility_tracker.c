#include "worker/database/visibility_tracker.h"

#include <string.h>

#include "common/hash_table.h"

enum {
    MOST_MARKS = 4096,
    /* A transaction that was sent is done once this many more groups are. MariaDB has one group in each of
     * three stages. MySQL has queues between its stages, and counts a group just before it commits. */
    MARIADB_GROUPS = 3,
    MYSQL_GROUPS = 5,
};

enum step {
    STEP_COMMITS,
    /* One look can miss a transaction: MariaDB counts no waiter between two groups, and an XA transaction is
     * listed a moment after its PREPARE has left the commits. */
    STEP_NEXT_LOOK,
    STEP_COMMITS_AGAIN,
    STEP_XA,
    STEP_XA_COMMITS, /* XA COMMIT is counted as it starts, and can stall like any commit */
    STEP_LONG_XA,
    STEP_SETTLED,
};

enum evidence { EVIDENCE_NONE, EVIDENCE_GTIDS, EVIDENCE_GROUPS, EVIDENCE_COUNT };

/* A mark takes `last` as its ticket, and goes on when `done` reaches that or the queue is empty. */
struct queue {
    int64_t last, done;
    bool is_empty;
};

struct mark {
    int64_t time_ms;
    enum step step;
    bool has_ticket;
    int64_t ticket, since_ms; /* of this step */
};

struct visibility_tracker {
    GArray *waiting; /* oldest first */
    int64_t patience_ms, long_xa_ms, visible_ms, settled_ms;
    GHashTable *gtids, *xids; /* when each that the last look found was first seen */
    int64_t least_open_xa;    /* below 0 once more have ended than started, as after a failed XA COMMIT */
    bool has_inherited_xa;    /* some were open when the server restarted */
    /* As of the last look. */
    struct primary_state counts;
    enum evidence evidence;
    bool lists_xa;
};

struct visibility_tracker *visibility_tracker_new(int64_t patience_ms, int64_t long_xa_ms)
{
    struct visibility_tracker *tracker = g_new(struct visibility_tracker, 1);
    *tracker = (struct visibility_tracker){.waiting = g_array_new(false, false, sizeof(struct mark)),
                                           .patience_ms = patience_ms,
                                           .long_xa_ms = long_xa_ms,
                                           .gtids = string_table_new(g_free),
                                           .xids = string_table_new(g_free)};
    return tracker;
}

void visibility_tracker_free(struct visibility_tracker *tracker)
{
    g_array_unref(tracker->waiting);
    g_hash_table_unref(tracker->gtids);
    g_hash_table_unref(tracker->xids);
    g_free(tracker);
}

static struct mark *mark_at(const struct visibility_tracker *tracker, unsigned index)
{
    return &g_array_index(tracker->waiting, struct mark, index);
}

void visibility_tracker_add(struct visibility_tracker *tracker, int64_t time_ms)
{
    if (tracker->waiting->len == MOST_MARKS) { /* a later mark stands in for each that is dropped */
        for (unsigned i = 0; i < MOST_MARKS / 2; i++)
            *mark_at(tracker, i) = *mark_at(tracker, 2 * i);
        g_array_set_size(tracker->waiting, MOST_MARKS / 2);
    }
    const struct mark mark = {.time_ms = time_ms};
    g_array_append_val(tracker->waiting, mark);
}

/* Forgets those that are not named. */
static void update_sightings(GHashTable **sightings, const GPtrArray *names, int64_t now_ms)
{
    g_autoptr(GHashTable) before = *sightings;
    *sightings = string_table_new(g_free);
    for (unsigned i = 0; i < names->len; i++) {
        const int64_t *seen_ms = g_hash_table_lookup(before, names->pdata[i]);
        g_hash_table_insert(*sightings, g_strdup(names->pdata[i]),
                            g_memdup2(seen_ms ? seen_ms : &now_ms, sizeof now_ms));
    }
}

struct sighting {
    const char *name;
    int64_t seen_ms;
};

static struct sighting first_seen_after(GHashTable *sightings, int64_t after_ms)
{
    struct sighting first = {NULL, INT64_MAX};
    FOR_EACH_PAIR (name, time, sightings) {
        const struct sighting next = {name, *(int64_t *)time};
        first = next.seen_ms > after_ms && next.seen_ms < first.seen_ms ? next : first;
    }
    return first;
}

/* Of those that were first seen between these times. */
static struct queue queue_of_sightings(GHashTable *sightings, int64_t after_ms, int64_t until_ms)
{
    return (struct queue){until_ms, first_seen_after(sightings, after_ms).seen_ms - 1, false};
}

/* From "uuid:7#13:6#12,uuid:...", where each transaction is its number and its thread. */
static struct queue queue_of_gtids(struct visibility_tracker *tracker, const char *owned, int64_t now_ms)
{
    g_auto(GStrv) words = g_strsplit_set(owned, ":,", -1);
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (char **word = words; *word; word++) {
        if (strchr(*word, '#'))
            g_ptr_array_add(names, *word);
    }
    update_sightings(&tracker->gtids, names, now_ms);
    return queue_of_sightings(tracker->gtids, INT64_MIN, now_ms);
}

static enum evidence evidence_of(const struct primary_state *state)
{
    return state->hides_commits                       ? EVIDENCE_NONE
           : state->owned_gtids                       ? EVIDENCE_GTIDS
           : state->is_semi_sync || state->is_mariadb ? EVIDENCE_GROUPS
                                                      : EVIDENCE_COUNT;
}

/* A busy server always has commits under way, but they finish in the order of the binlog. */
static struct queue queue_of_commits(struct visibility_tracker *tracker, const struct primary_state *state,
                                     int64_t now_ms)
{
    int64_t under_way = state->is_mariadb ? state->semi_sync_waiters : state->anonymous_commits;
    switch (tracker->evidence) {
    case EVIDENCE_GTIDS:
        return queue_of_gtids(tracker, state->owned_gtids, now_ms);
    case EVIDENCE_GROUPS:
        return (struct queue){state->finished_groups + (state->is_mariadb ? MARIADB_GROUPS : MYSQL_GROUPS),
                              state->finished_groups, under_way == 0};
    case EVIDENCE_COUNT:
        return (struct queue){state->logged_transactions, state->logged_transactions - under_way,
                              under_way == 0};
    default:
        return (struct queue){now_ms + MARKS_HIDDEN_COMMIT_WAIT_MS, now_ms, false};
    }
}

static bool uses_xa(const struct visibility_tracker *tracker, const struct primary_state *state)
{
    return state->xa_prepared > 0 || tracker->has_inherited_xa;
}

/* Without a list, all are taken for one, which lasts until as many have ended as have started. */
static void update_xids(struct visibility_tracker *tracker, const struct primary_state *state, int64_t now_ms)
{
    int64_t open = state->xa_started - state->xa_ended;
    tracker->least_open_xa = MIN(tracker->least_open_xa, open);
    g_autoptr(GPtrArray) unlisted = g_ptr_array_new();
    if (uses_xa(tracker, state) && open > tracker->least_open_xa)
        g_ptr_array_add(unlisted, (void *)"");
    update_sightings(&tracker->xids, state->prepared ? state->prepared : unlisted, now_ms);
}

/* Tickets mean nothing on another server, by other evidence, or once the counters have been reset. */
static void start_over_if_changed(struct visibility_tracker *tracker, const struct primary_state *state)
{
    const struct primary_state *before = &tracker->counts;
    bool is_restarted = state->server != before->server || state->xa_started < before->xa_started ||
                        state->xa_ended < before->xa_ended;
    if (is_restarted) { /* a prepared transaction outlives the counters */
        tracker->has_inherited_xa =
            state->server == before->server && g_hash_table_contains(tracker->xids, "");
        tracker->least_open_xa -=
            tracker->has_inherited_xa ? before->xa_started - before->xa_ended : tracker->least_open_xa;
    }
    if (is_restarted || evidence_of(state) != tracker->evidence ||
        (state->prepared != NULL) != tracker->lists_xa || state->finished_groups < before->finished_groups ||
        state->logged_transactions < before->logged_transactions) {
        for (unsigned i = 0; i < tracker->waiting->len; i++)
            *mark_at(tracker, i) = (struct mark){.time_ms = mark_at(tracker, i)->time_ms};
    }
    tracker->counts = *state;
    tracker->evidence = evidence_of(state);
    tracker->lists_xa = state->prepared;
}

/* `queues` has one for each step. */
static void advance_mark(struct mark *mark, const struct queue *queues, int64_t now_ms)
{
    for (; mark->step < STEP_SETTLED; mark->step++, mark->has_ticket = false) {
        const struct queue *queue = &queues[mark->step];
        if (!mark->has_ticket)
            *mark = (struct mark){mark->time_ms, mark->step, true, queue->last, now_ms};
        if (!queue->is_empty && queue->done < mark->ticket)
            return;
    }
}

void visibility_tracker_advance(struct visibility_tracker *tracker, const struct primary_state *state,
                                int64_t now_ms)
{
    start_over_if_changed(tracker, state);
    const struct queue commits = queue_of_commits(tracker, state, now_ms), skip = {.is_empty = true};
    bool counts_waiters = !state->hides_commits && state->is_mariadb && state->is_semi_sync;
    bool counts_xa = !state->hides_commits && !state->prepared && uses_xa(tracker, state);
    update_xids(tracker, state, now_ms);
    int64_t long_ms = now_ms - tracker->long_xa_ms;
    struct queue long_xa = queue_of_sightings(tracker->xids, INT64_MIN, long_ms);
    if (!state->prepared && state->xa_prepared <= state->xa_ended)
        long_xa.done = MAX(long_xa.done, long_ms - MARKS_UNLISTED_XA_WAIT_MS);
    const struct queue queues[] = {
        [STEP_COMMITS] = commits,
        [STEP_NEXT_LOOK] = {now_ms + 1, now_ms, !counts_waiters && state->xa_prepared == 0},
        [STEP_COMMITS_AGAIN] = counts_waiters ? commits : skip,
        [STEP_XA] = queue_of_sightings(tracker->xids, long_ms, now_ms),
        [STEP_XA_COMMITS] = counts_xa ? commits : skip,
        [STEP_LONG_XA] = long_xa,
    };
    unsigned settled = 0;
    for (unsigned i = 0; i < tracker->waiting->len; i++) {
        struct mark *mark = mark_at(tracker, i);
        advance_mark(mark, queues, now_ms);
        if (mark->step >= STEP_LONG_XA)
            tracker->visible_ms = MAX(tracker->visible_ms, mark->time_ms);
        if (mark->step == STEP_SETTLED) {
            tracker->settled_ms = mark->time_ms;
            settled = i + 1;
        }
    }
    g_array_remove_range(tracker->waiting, 0, settled);
}

int64_t visibility_tracker_visible_ms(const struct visibility_tracker *tracker)
{
    return tracker->visible_ms;
}

int64_t visibility_tracker_settled_ms(const struct visibility_tracker *tracker)
{
    return tracker->settled_ms;
}

struct obstacle visibility_tracker_obstacle(const struct visibility_tracker *tracker, int64_t now_ms)
{
    const int64_t *unlisted_ms = g_hash_table_lookup(tracker->xids, "");
    if (unlisted_ms && now_ms - *unlisted_ms >= tracker->long_xa_ms + MARKS_UNLISTED_XA_WAIT_MS)
        return (struct obstacle){OBSTACLE_UNLISTED_XA, NULL};
    if (tracker->waiting->len == 0)
        return (struct obstacle){OBSTACLE_NONE, NULL};
    const struct mark *oldest = mark_at(tracker, 0);
    const struct sighting xa = first_seen_after(tracker->xids, INT64_MIN);
    if (oldest->step == STEP_LONG_XA && xa.seen_ms <= now_ms - tracker->patience_ms)
        return (struct obstacle){tracker->lists_xa ? OBSTACLE_XA : OBSTACLE_UNLISTED_XA, xa.name};
    bool is_stalled = oldest->step != STEP_XA && oldest->step != STEP_LONG_XA &&
                      oldest->step != STEP_NEXT_LOOK && tracker->evidence != EVIDENCE_NONE &&
                      now_ms - oldest->since_ms >= tracker->patience_ms;
    return (struct obstacle){is_stalled ? OBSTACLE_COMMIT : OBSTACLE_NONE, NULL};
}
