/* Invalidation from the binlog. */
#include "common/binlog/event.h"
#include "tests/simulation/binlog/connection.h"
#include "tests/simulation/binlog/primary.h"
#include "tests/simulation/binlog/stores.h"
#include "tests/simulation/cache/trial.h"

enum {
    PROMOTIONS = FIRST_SOURCE_FAULT << 0,
    RESTORES = FIRST_SOURCE_FAULT << 1,
    PURGES = FIRST_SOURCE_FAULT << 2,
    ALL_FAULTS = (FIRST_SOURCE_FAULT << 3) - 1,
    LOSSES_OF_HASH = ROLLBACKS | EVICTIONS,
};

enum { FIRST_START_LIMIT_MS = 20000, LAST_THREAD_MS = 10 };

static bool was_restored;
/* An earlier reader that thaws may take the checkpoint back again. */
static int64_t reached_end;

/* After a restore, its offset may be one in the log that was lost. */
static void on_stored(const struct binlog_checkpoint *checkpoint)
{
    if (checkpoint->reader.server != connection_primary_identity() || checkpoint->log.owes_sweep)
        return;
    if (!was_restored)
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
    if (choice < 3)
        primary_log_other_table();
    else if (choice < 6)
        primary_rotate();
    else if (choice < 8 && allowed_faults & OUTAGES)
        primary_restart();
    else if (choice >= 8 && choice < 10 && allowed_faults & EVICTIONS)
        stores_evict_hash();
    else if (choice >= 10 && choice < 13 && allowed_faults & PROMOTIONS)
        primary_promote_replica();
    else if (choice >= 13 && choice < 16 && allowed_faults & RESTORES)
        was_restored = true, primary_restore(have_all_passed);
    else if (choice >= 16 && allowed_faults & PURGES)
        primary_purge();
}

/* With no position at all, a start is the first, and owes nothing for what the binlog no longer has. */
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
    was_restored = false;
    reached_end = -1;
    rows_begin(primary_log_change);
    primary_begin();
    stores_begin(on_stored);
    trial_begin("", "binlog: true", false);
    if (allowed_faults & (PROMOTIONS | RESTORES | PURGES))
        await_first_position();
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
