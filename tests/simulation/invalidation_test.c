/* Invalidation from a topic. */
#include "tests/simulation/cache/trial.h"
#include "tests/simulation/kafka/topic.h"

enum {
    TRUNCATIONS = FIRST_SOURCE_FAULT << 0,
    RETENTION = FIRST_SOURCE_FAULT << 1,
    ALL_FAULTS = (FIRST_SOURCE_FAULT << 2) - 1,
};

static bool was_committed[MOST_CHANGES];
static bool has_reached_end[PARTITIONS]; /* a last owner that thaws may take the commit back again */

/* Unless Redis or Kafka goes back, a commit says that the work is done for good. */
enum { MOST_CHANGES_TO_REFILL = 20 };

static void on_commit(int partition)
{
    const struct partition_log *log = &partition_logs[partition];
    has_reached_end[partition] |= log->committed >= log->end;
    for (int64_t offset = 0; offset < MIN(log->committed, log->end); offset++) {
        int number = log->entries[offset].number;
        if (number != NO_MESSAGE && !(allowed_faults & TRUNCATIONS))
            trial_check_done(&changes[number]);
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

static void change_row(void)
{
    rows_change_one(false);
}

static void recreate_topic(void)
{
    for (int number = 0; number < change_count; number++)
        changes[number].is_beyond_reach = true;
    if (change_count < MOST_CHANGES_TO_REFILL && chance(50))
        topic_replace_unseen(change_row);
    else
        topic_recreate();
}

/* What retention takes is a gap, unless there is no commit to measure it from, or one of another log. */
static void lose_to_retention(int number)
{
    changes[number].is_beyond_reach |= partition_logs[changes[number].row % PARTITIONS].committed < 0 ||
                                       (allowed_faults & TRUNCATIONS && !was_committed[number]);
}

static void disturb(void)
{
    int choice = pick(10);
    if (choice < 3)
        group_rebalance();
    else if (choice < 6 && allowed_faults & TRUNCATIONS)
        note_committed(), topic_cut_short(pick(PARTITIONS), lose_uncommitted);
    else if (choice == 6 && allowed_faults & TRUNCATIONS)
        recreate_topic();
    else if (choice > 6 && allowed_faults & RETENTION)
        topic_expire(pick(PARTITIONS), INT64_MAX, lose_to_retention);
}

/* A re-created partition has no commit, and needs none until it holds a message. */
static bool has_nothing_to_commit(const struct partition_log *log)
{
    int64_t offset = log->oldest;
    while (offset < log->end && log->entries[offset].number == NO_MESSAGE)
        offset++;
    return (log->committed < 0 ? offset : log->committed) >= log->end;
}

static bool is_read_to_end(void)
{
    for (size_t i = 0; i < PARTITIONS; i++) {
        if (!has_reached_end[i])
            return false;
    }
    return true;
}

static void run_schedule(void)
{
    allowed_faults = (unsigned)pick(ALL_FAULTS + 1);
    memset(was_committed, 0, sizeof was_committed);
    rows_begin(rows_publish_to_topic);
    topic_begin(on_commit);
    trial_begin("kafka: {brokers: kafka}\n", "change_topics: [" TOPIC "]", allowed_faults & TRUNCATIONS);
    trial_run_faults(disturb);
    for (size_t i = 0; i < PARTITIONS; i++)
        has_reached_end[i] = has_nothing_to_commit(&partition_logs[i]);
    trial_end(is_read_to_end);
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
