#include "worker/write_behind/ledger.h"

#include <unistd.h>

#include "worker/write_behind/status.h"
#include "worker/write_behind/wal/directory.h"

enum { GATHER_MAX_MS = 10, DRY_RUN_WAL_SIZE = 64 << 20 };

void ledger_notify(struct ledger *ledger)
{
    ledger->change_count++;
    monitor_notify(&ledger->monitor);
}

static void wake_flushers(void *context)
{
    struct ledger *ledger = context;
    monitor_enter(&ledger->monitor);
    ledger_notify(ledger);
    monitor_leave(&ledger->monitor);
}

static size_t emptiest_lane(const struct ledger *ledger)
{
    size_t emptiest = 0;
    for (size_t i = 1; i < ledger_waiting_lane(ledger); i++) {
        if (ledger->lanes[i].sources->len < ledger->lanes[emptiest].sources->len)
            emptiest = i;
    }
    return emptiest;
}

struct source *ledger_source(struct ledger *ledger, const char *name)
{
    struct source *source = g_hash_table_lookup(ledger->sources_by_name, name);
    if (source)
        return source;
    source = source_new(name, emptiest_lane(ledger));
    g_ptr_array_add(ledger->sources, source);
    g_ptr_array_add(ledger->lanes[source->flusher].sources, source);
    g_hash_table_insert(ledger->sources_by_name, source->name, source);
    return source;
}

void ledger_move_source(struct ledger *ledger, struct source *source, size_t lane)
{
    g_ptr_array_remove(ledger->lanes[source->flusher].sources, source);
    g_ptr_array_add(ledger->lanes[lane].sources, source);
    source->flusher = lane;
    source->is_parked = true; /* until its new flusher has gone back for its records */
    ledger->lanes[lane].has_arrivals = true;
    ledger->lanes[lane].wants_checkpoints |= !source->is_checkpoint_fresh;
    ledger_notify(ledger);
}

void ledger_forget_finished_sources(struct ledger *ledger, size_t lane)
{
    GPtrArray *sources = ledger->lanes[lane].sources;
    for (size_t i = sources->len; i-- > 0;) {
        struct source *source = sources->pdata[i];
        if (source->reader != READER_ABSENT || source->passed_address < source->head_address ||
            wal_has_source(ledger->wal, source->name))
            continue;
        status_forget_source(source);
        g_ptr_array_remove_index(sources, i);
        g_hash_table_remove(ledger->sources_by_name, source->name);
        g_ptr_array_remove(ledger->sources, source);
    }
}

static void recover_source(void *context, const char *name, const struct position *tail,
                           uint64_t message_count)
{
    struct ledger *ledger = context;
    struct source *source = ledger_source(ledger, name);
    source->head = *tail;
    source->head_address = wal_written(ledger->wal);
    source->in_wal = (int64_t)message_count;
}

static bool open_wal(struct ledger *ledger, const char *path, struct error *error)
{
    const struct write_behind_settings *settings = ledger->settings;
    bool is_dry_run = ledger->mode == LEDGER_DRY_RUN;
    ledger->wal_path = is_dry_run ? g_dir_make_tmp("cachewarden-XXXXXX", NULL) : g_strdup(path);
    if (!ledger->wal_path)
        return error_set(error, "a dry run needs to create a directory in %s", g_get_tmp_dir());
    const struct wal_options options = {
        .path = ledger->wal_path,
        .replay_only = ledger->mode == LEDGER_REPLAY,
        .max_size = is_dry_run ? DRY_RUN_WAL_SIZE : (uint64_t)settings->wal_max_size,
        .keep_ms = is_dry_run ? 0 : settings->keep_after_flush_ms,
        .gather_ms = MIN(GATHER_MAX_MS, settings->flush_interval_ms / 4),
        .reader_count = ledger->lane_count,
        .on_written = wake_flushers,
        .context = ledger,
    };
    ledger->wal = wal_open(&options, error);
    if (ledger->wal)
        wal_each_source(ledger->wal, recover_source, ledger);
    return ledger->wal;
}

struct ledger *ledger_open(const struct configuration *configuration, enum ledger_mode mode,
                           const char *wal_path, struct error *error)
{
    const struct write_behind_settings *settings = write_behind_settings_of(configuration);
    struct ledger *ledger = g_new(struct ledger, 1);
    *ledger = (struct ledger){
        .mode = mode,
        .settings = settings,
        .mysql = configuration->mysql,
        .kafka = configuration->kafka,
        .lane_count = (size_t)settings->flushers + 1,
        .sources = g_ptr_array_new_with_free_func((GDestroyNotify)source_free),
        .sources_by_name = g_hash_table_new(g_str_hash, g_str_equal),
        .lanes = g_new0(struct lane, (size_t)settings->flushers + 1),
        .latest = configuration_hold(configuration),
        .is_draining = mode == LEDGER_REPLAY,
    };
    monitor_init(&ledger->monitor);
    for (size_t i = 0; i < ledger->lane_count; i++)
        ledger->lanes[i].sources = g_ptr_array_new();
    if (open_wal(ledger, wal_path ? wal_path : settings->wal_dir, error))
        return ledger;
    ledger_close(ledger);
    return NULL;
}

static void remove_temporary_wal(const char *path)
{
    struct error ignored;
    g_autoptr(GArray) numbers = wal_directory_list(path, &ignored);
    for (size_t i = 0; numbers && i < numbers->len; i++)
        wal_directory_remove_segment(path, g_array_index(numbers, uint64_t, i));
    rmdir(path);
}

void ledger_close(struct ledger *ledger)
{
    if (ledger->wal)
        wal_close(ledger->wal);
    if (ledger->wal_path && ledger->mode == LEDGER_DRY_RUN)
        remove_temporary_wal(ledger->wal_path);
    for (size_t i = 0; i < ledger->lane_count; i++)
        g_ptr_array_unref(ledger->lanes[i].sources);
    g_free(ledger->lanes);
    g_hash_table_destroy(ledger->sources_by_name);
    g_ptr_array_unref(ledger->sources);
    configuration_release(ledger->latest);
    monitor_destroy(&ledger->monitor);
    g_free(ledger->wal_path);
    g_free(ledger);
}

void ledger_reload(struct ledger *ledger, const struct configuration *configuration)
{
    monitor_enter(&ledger->monitor);
    configuration_release(ledger->latest);
    ledger->latest = configuration_hold(configuration);
    ledger_notify(ledger);
    monitor_leave(&ledger->monitor);
}
