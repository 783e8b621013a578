/* Invalidation from the binlog. */
#include "common/binlog/event.h"
#include "tests/simulation/binlog/connection.h"
#include "tests/simulation/binlog/primary.h"
#include "tests/simulation/binlog/stores.h"
#include "tests/simulation/cache/trial.h"
#include "tests/simulation/kafka/topic.h"

enum {
    PROMOTIONS = FIRST_SOURCE_FAULT << 0,
    RESTORES = FIRST_SOURCE_FAULT << 1,
    PURGES = FIRST_SOURCE_FAULT << 2,
    LOSSY_CRASHES = FIRST_SOURCE_FAULT << 3,
    ALL_FAULTS = (FIRST_SOURCE_FAULT << 4) - 1,
    LOSSES_OF_LOG = PROMOTIONS | RESTORES | PURGES | LOSSY_CRASHES,
    LOSSES_OF_HASH = ROLLBACKS | EVICTIONS,
};

enum { FIRST_START_LIMIT_MS = 20000, LAST_THREAD_MS = 10 };

static bool has_topic; /* which has some of the changes instead */
static bool was_cut;
/* An earlier reader that thaws may take the checkpoint back again. */
static int64_t reached_end;

static void publish(struct change *change)
{
    (has_topic && chance(50) ? rows_publish_to_topic : primary_log_change)(change);
}

/* Once the log has been cut, its offset may be one in the part that was lost. */
static void on_stored(const struct binlog_checkpoint *checkpoint)
{
    if (checkpoint->reader.server != connection_primary_identity() || checkpoint->log.owes_sweep)
        return;
    if (!was_cut)
        primary_visit_commits(checkpoint->done.offset, trial_check_done);
    reached_end = checkpoint->done.offset == primary_end() ? primary_end() : reached_end;
}

/* Whether it holds for every checkpoint from which an instance may go on. */
static bool are_all_checkpoints(bool (*holds)(const struct binlog_checkpoint *, int64_t), int64_t offset)
{
    struct binlog_checkpoint checkpoint;
    for (int instance = 0; allowed_faults & LOSSES_OF_HASH && instance < INSTANCES; instance++) {
        if (!stores_read_directory(instance, &checkpoint) || !holds(&checkpoint, offset))
            return false;
    }
    return stores_read_redis(&checkpoint) && holds(&checkpoint, offset);
}

static bool is_past(const struct binlog_checkpoint *checkpoint, int64_t offset)
{
    return checkpoint->reader.server == connection_primary_identity() && checkpoint->done.offset > offset;
}

/* A restore that takes only commits above the checkpoint leaves a log that fits it. */
static bool have_all_passed(int64_t offset)
{
    return are_all_checkpoints(is_past, offset);
}

static bool has_position(void)
{
    return have_all_passed(-1);
}

static void disturb(void)
{
    int choice = pick(20);
    if (choice < 4)
        primary_change_rows(pick(6));
    else if (choice < 6)
        primary_rotate();
    else if (choice < 8 && allowed_faults & (OUTAGES | LOSSY_CRASHES))
        was_cut |= !primary.stops_cleanly, primary_restart();
    else if (choice >= 8 && choice < 10 && allowed_faults & EVICTIONS)
        stores_evict_hash();
    else if (choice >= 10 && choice < 13 && allowed_faults & PROMOTIONS)
        primary_promote_replica();
    else if (choice >= 13 && choice < 16 && allowed_faults & RESTORES)
        was_cut = true, primary_restore(have_all_passed);
    else if (choice >= 16 && allowed_faults & PURGES)
        primary_purge();
}

/* With start_from, a start with no position owes nothing for what the binlog no longer has. */
static void await_first_position(void)
{
    if (allowed_faults & LOSSES_OF_HASH)
        instances_keep_running(INSTANCES);
    if (!run_until(has_position, FIRST_START_LIMIT_MS))
        report_broken_promise("the first position is never stored");
}

static bool is_read_to_end(void)
{
    return reached_end == primary_end();
}

static void run_schedule(void)
{
    allowed_faults = (unsigned)pick(ALL_FAULTS + 1);
    /* Their sweeps would hide what else is missed. */
    allowed_faults &= chance(30) ? ~(unsigned)LOSSES_OF_LOG : ALL_FAULTS;
    /* A restore could take away the trace of a crash, along with commits above the checkpoint. */
    if (allowed_faults & RESTORES && allowed_faults & LOSSY_CRASHES)
        allowed_faults ^= chance(50) ? RESTORES : LOSSY_CRASHES;
    was_cut = false;
    reached_end = -1;
    has_topic = chance(15);
    rows_begin(publish);
    topic_begin(NULL);
    primary_begin(!(allowed_faults & LOSSY_CRASHES));
    for (int earlier = pick(8); earlier > 0; earlier--)
        primary_change_rows(0);
    stores_begin(on_stored);
    bool starts_at_end = !has_topic && chance(30), sweeps_first = !has_topic && !starts_at_end && chance(20);
    trial_begin(has_topic ? "kafka: {brokers: kafka}\n" : "",
                has_topic       ? "binlog: true\n  start_from: earliest\n  change_topics: [" TOPIC "]"
                : starts_at_end ? "binlog: true\n  start_from: latest"
                : sweeps_first  ? "binlog: true"
                                : "binlog: true\n  start_from: earliest",
                false);
    if (starts_at_end || (!sweeps_first && allowed_faults & LOSSES_OF_LOG))
        await_first_position();
    disturb(); /* while the position is still the first */
    trial_run_faults(disturb);
    trial_end(is_read_to_end);
    run_for(LAST_THREAD_MS);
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
