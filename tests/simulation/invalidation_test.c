/* No delete is lost, and a delete stays done: once the faults are over, the cache holds no old row. */
#include "tests/simulation/cache/rows.h"
#include "tests/simulation/instances.h"
#include "tests/simulation/kafka/topic.h"

enum {
    LOST_REPLIES = FIRST_OWN_FAULT << 0,
    SLOW_CHANGES = FIRST_OWN_FAULT << 1,
    ROLLBACKS = FIRST_OWN_FAULT << 2,
    EVICTIONS = FIRST_OWN_FAULT << 3,
    RESHARDS = FIRST_OWN_FAULT << 4,
    TRUNCATIONS = FIRST_OWN_FAULT << 5,
    RETENTION = FIRST_OWN_FAULT << 6,
    ALL_FAULTS = (FIRST_OWN_FAULT << 7) - 1,
};

enum { STEPS = 70, MARKING_MS = 1500, RECOVERY_LIMIT_MS = 120000 };

static bool was_committed[MOST_CHANGES];
static bool has_reached_end[PARTITIONS]; /* a last owner that thaws may take the commit back again */
static bool has_short_window;

static const struct configuration *configure(int instance)
{
    (void)instance;
    return configuration_of("kafka: {brokers: kafka}\n"
                            "redis: {url: \"redis://node\"}\n"
                            "mysql: {url: \"mysql://user@mysql/shop\"}\n"
                            "invalidate:\n"
                            "  change_topics: [" TOPIC "]\n"
                            "  second_delete_after: %dms\n"
                            "  max_replica_wait: 1s\n"
                            "  redo_window: %s\n"
                            "  rules: [{table: shop.rows, keys: [\"row:{id}\"], columns: {id: int}}]\n",
                            SECOND_DELETE_AFTER_MS, has_short_window ? "1s" : "15m");
}

/* Unless Redis or Kafka goes back, a commit says that the work is done for good. */
static void on_commit(int partition)
{
    const struct partition_log *log = &partition_logs[partition];
    has_reached_end[partition] |= log->committed >= log->end;
    for (int64_t offset = 0; offset < MIN(log->committed, log->end); offset++) {
        int number = log->entries[offset].number;
        if (number == NO_MESSAGE || allowed_faults & TRUNCATIONS || changes[number].is_beyond_reach)
            continue;
        const struct change *change = &changes[number];
        if (time_now_ms < change->everywhere_ms + SECOND_DELETE_AFTER_MS)
            report_broken_promise("change %d was committed before its delay was over", number);
        if (!(allowed_faults & ROLLBACKS) && change_is_unseen(change))
            report_broken_promise("change %d was committed while row:%d was stale", number, change->row);
    }
}

/* Neither Kafka nor Redis need show that a message was cut off above the commit, or what a topic held before
 * it was re-created. Those losses are for the feed watch. */
static void lose_uncommitted(int number)
{
    changes[number].is_beyond_reach = !was_committed[number];
}

static void note_committed(void)
{
    for (const struct partition_log *log = partition_logs; log < partition_logs + PARTITIONS; log++) {
        for (int64_t offset = 0; offset < MIN(log->committed, log->end); offset++) {
            if (log->entries[offset].number != NO_MESSAGE)
                was_committed[log->entries[offset].number] = true;
        }
    }
}

static void recreate_topic(void)
{
    topic_recreate();
    for (int number = 0; number < change_count; number++)
        changes[number].is_beyond_reach = true;
}

/* What retention takes is a gap, unless there is no commit to measure it from, or one of another log. */
static void lose_to_retention(int number)
{
    changes[number].is_beyond_reach |= partition_logs[changes[number].row % PARTITIONS].committed < 0 ||
                                       (allowed_faults & TRUNCATIONS && !was_committed[number]);
}

static void take_step(void)
{
    int choice = pick(100);
    if (choice < 50)
        rows_change_one(allowed_faults & SLOW_CHANGES && chance(15));
    else if (choice < 62)
        instances_disturb();
    else if (choice < 65)
        group_rebalance();
    else if (choice < 70 && allowed_faults & LOST_REPLIES)
        links_break_one();
    else if (choice >= 70 && choice < 78)
        nodes_take_snapshot();
    else if (choice >= 78 && choice < 84 && allowed_faults & ROLLBACKS)
        nodes_roll_back();
    else if (choice >= 84 && choice < 87 && allowed_faults & EVICTIONS)
        nodes_evict_marker();
    else if (choice >= 87 && choice < 93 && allowed_faults & RESHARDS)
        nodes_migrate_slot();
    else if (choice >= 93 && choice < 96 && allowed_faults & TRUNCATIONS)
        note_committed(), topic_cut_short(pick(PARTITIONS), lose_uncommitted);
    else if (choice == 96 && allowed_faults & TRUNCATIONS)
        recreate_topic();
    else if (choice > 96 && allowed_faults & RETENTION)
        topic_expire(pick(PARTITIONS), INT64_MAX, lose_to_retention);
}

static const struct change *find_unseen_change(void)
{
    for (const struct change *change = changes; change < changes + change_count; change++) {
        if (!change->is_beyond_reach &&
            (time_now_ms < change->everywhere_ms + SECOND_DELETE_AFTER_MS || change_is_unseen(change)))
            return change;
    }
    return NULL;
}

static bool is_at_rest(void)
{
    for (size_t i = 0; i < PARTITIONS; i++) {
        if (!has_reached_end[i])
            return false;
    }
    return !find_unseen_change();
}

static void run_schedule(void)
{
    allowed_faults = (unsigned)pick(ALL_FAULTS + 1);
    /* Once there are markers, only these two faults may need redo_window. */
    has_short_window = !(allowed_faults & (RESHARDS | TRUNCATIONS)) && chance(70);
    bool is_cluster = allowed_faults & RESHARDS || chance(20);
    trace("faults %#x, %s", allowed_faults, is_cluster ? "on a Cluster" : "on one node");
    memset(was_committed, 0, sizeof was_committed);
    rows_begin();
    nodes_begin(is_cluster);
    topic_begin(on_commit);
    instances_begin("invalidate", configure);
    run_for(has_short_window ? MARKING_MS : 0);
    for (int step = 0; step < STEPS; step++) {
        take_step();
        run_for(chance(50) ? 0 : chance(90) ? pick(100) : pick(1500));
    }
    trace("the faults end");
    for (size_t i = 0; i < PARTITIONS; i++)
        has_reached_end[i] = MAX(partition_logs[i].committed, 0) >= partition_logs[i].end;
    instances_keep_running(1);
    if (!run_until(is_at_rest, RECOVERY_LIMIT_MS)) {
        const struct change *change = find_unseen_change();
        if (change)
            report_broken_promise("row:%d stays stale after change %d, with faults %#x", change->row,
                                  (int)(change - changes), allowed_faults);
        else
            report_broken_promise("the commits never reach the ends, with faults %#x", allowed_faults);
    }
    instances_stop_all();
}

static void no_key_stays_stale(void **state)
{
    (void)state;
    run_schedules(run_schedule);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_key_stays_stale)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
