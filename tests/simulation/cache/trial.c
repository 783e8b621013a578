#include "tests/simulation/cache/trial.h"

enum { STEPS = 70, MARKING_MS = 1500, RECOVERY_LIMIT_MS = 120000 };

static const struct configuration *configuration;
static bool (*is_source_at_rest)(void);

static const struct configuration *configure(int instance)
{
    (void)instance;
    return configuration;
}

void trial_begin(const char *sections, const char *setting, bool needs_redo_window)
{
    /* Once there are markers, no fault of Redis may need redo_window. */
    bool has_short_window = !needs_redo_window && chance(70);
    bool is_cluster = allowed_faults & RESHARDS || chance(20);
    trace("faults %#x, %s", allowed_faults, is_cluster ? "on a Cluster" : "on one node");
    configuration =
        configuration_of("%s"
                         "redis: {url: \"redis://node\"}\n"
                         "mysql: {url: \"mysql://user@mysql/shop\"}\n"
                         "invalidate:\n"
                         "  %s\n"
                         "  second_delete_after: %dms\n"
                         "  max_replica_wait: 1s\n"
                         "  redo_window: %s\n"
                         "  rules: [{table: shop.rows, keys: [\"row:{id}\"], columns: {id: int}}]\n",
                         sections, setting, SECOND_DELETE_AFTER_MS, has_short_window ? "1s" : "15m");
    nodes_begin(is_cluster);
    instances_begin("invalidate", configure);
    run_for(has_short_window ? MARKING_MS : 0);
}

static void take_step(void (*disturb_source)(void))
{
    int choice = pick(100);
    if (choice < 50)
        rows_change_one(allowed_faults & SLOW_CHANGES && chance(15));
    else if (choice < 62)
        instances_disturb();
    else if (choice < 72)
        disturb_source();
    else if (choice < 80)
        nodes_take_snapshot();
    else if (choice < 85 && allowed_faults & LOST_REPLIES)
        links_break_one();
    else if (choice >= 85 && choice < 91 && allowed_faults & ROLLBACKS)
        nodes_roll_back();
    else if (choice >= 91 && choice < 94 && allowed_faults & EVICTIONS)
        nodes_evict_marker();
    else if (choice == 99 && allowed_faults & RESHARDS && allowed_faults & ROLLBACKS)
        nodes_lend_slot_around_rollback();
    else if (choice >= 94 && allowed_faults & RESHARDS)
        nodes_migrate_slot();
}

void trial_run_faults(void (*disturb_source)(void))
{
    for (int step = 0; step < STEPS; step++) {
        take_step(disturb_source);
        run_for(chance(50) ? 0 : chance(90) ? pick(100) : pick(1500));
    }
    trace("the faults end");
}

static bool may_yet_be_cached_old(const struct change *change)
{
    return time_now_ms < change->everywhere_ms + SECOND_DELETE_AFTER_MS;
}

static bool is_cached_old(const struct change *change)
{
    int version = cached_version(change->row);
    return version != NOT_CACHED && version < change->version;
}

void trial_check_done(const struct change *change)
{
    int number = (int)(change - changes);
    if (change->is_beyond_reach)
        return;
    if (may_yet_be_cached_old(change))
        report_broken_promise("change %d was committed before its delay was over", number);
    if (!(allowed_faults & ROLLBACKS) && is_cached_old(change))
        report_broken_promise("change %d was committed while row:%d was stale", number, change->row);
}

static const struct change *find_unseen_change(void)
{
    for (const struct change *change = changes; change < changes + change_count; change++) {
        if (!change->is_beyond_reach && (may_yet_be_cached_old(change) || is_cached_old(change)))
            return change;
    }
    return NULL;
}

static bool is_at_rest(void)
{
    return is_source_at_rest() && !find_unseen_change();
}

void trial_end(bool (*is_read_to_end)(void))
{
    is_source_at_rest = is_read_to_end;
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
