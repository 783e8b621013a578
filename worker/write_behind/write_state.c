#include "worker/write_behind/write_state.h"

#include <unistd.h>

#include "worker/write_behind/status.h"
#include "worker/write_behind/wal/directory.h"

G_STATIC_ASSERT(STREAM_KEY_MAX + sizeof "stream:" <= SOURCE_NAME_MAX);

enum { GATHER_MAX_MS = 10, DRY_RUN_WAL_SIZE = 64 << 20 };

void write_state_notify(struct write_state *shared)
{
    monitor_assert_held(&shared->monitor);
    shared->change_count++;
    monitor_notify(&shared->monitor);
}

static void wake_flushers(void *context)
{
    struct write_state *shared = context;
    MONITOR_HOLD(&shared->monitor);
    write_state_notify(shared);
}

static size_t emptiest_lane(const struct write_state *shared)
{
    size_t emptiest = 0;
    for (size_t i = 1; i < write_state_waiting_lane(shared); i++) {
        if (shared->lanes[i].sources->len < shared->lanes[emptiest].sources->len)
            emptiest = i;
    }
    return emptiest;
}

struct source *write_state_source(struct write_state *shared, const char *name)
{
    monitor_assert_held(&shared->monitor);
    struct source *source = g_hash_table_lookup(shared->sources_by_name, name);
    if (source)
        return source;
    source = source_new(name, emptiest_lane(shared));
    g_ptr_array_add(shared->sources, source);
    g_ptr_array_add(shared->lanes[source->flusher].sources, source);
    g_hash_table_insert(shared->sources_by_name, source->name, source);
    return source;
}

void write_state_move_source(struct write_state *shared, struct source *source, size_t lane)
{
    monitor_assert_held(&shared->monitor);
    g_ptr_array_remove(shared->lanes[source->flusher].sources, source);
    g_ptr_array_add(shared->lanes[lane].sources, source);
    source->flusher = lane;
    source->is_parked = true; /* until its new flusher has gone back for its records */
    shared->lanes[lane].has_arrivals = true;
    shared->lanes[lane].wants_checkpoints |= !source->is_checkpoint_fresh;
    write_state_notify(shared);
}

void write_state_forget_finished_sources(struct write_state *shared, size_t lane)
{
    monitor_assert_held(&shared->monitor);
    GPtrArray *sources = shared->lanes[lane].sources;
    for (size_t i = sources->len; i-- > 0;) {
        struct source *source = sources->pdata[i];
        if (source->reader != READER_ABSENT || source->passed_address < source->head_address ||
            wal_has_source(shared->wal, source->name))
            continue;
        status_forget_source(source);
        g_ptr_array_remove_index(sources, i);
        g_hash_table_remove(shared->sources_by_name, source->name);
        g_ptr_array_remove(shared->sources, source);
    }
}

static void recover_source(void *context, const char *name, const struct position *tail,
                           uint64_t message_count)
{
    struct write_state *shared = context;
    monitor_enter(&shared->monitor);
    struct source *source = write_state_source(shared, name);
    monitor_leave(&shared->monitor);
    source->head = *tail;
    source->head_address = wal_written(shared->wal);
    source->in_wal = (int64_t)message_count;
}

static bool open_wal(struct write_state *shared, const char *path, struct error *error)
{
    const struct write_behind_settings *settings = shared->settings;
    bool is_dry_run = shared->mode == WRITE_MODE_DRY_RUN;
    shared->wal_path = is_dry_run ? g_dir_make_tmp("cachewarden-XXXXXX", NULL) : g_strdup(path);
    if (!shared->wal_path)
        return error_set(error, "a dry run needs to create a directory in %s", g_get_tmp_dir());
    const struct wal_options options = {
        .path = shared->wal_path,
        .replay_only = shared->mode == WRITE_MODE_REPLAY,
        .max_size = is_dry_run ? DRY_RUN_WAL_SIZE : (uint64_t)settings->wal_max_size,
        .keep_ms = is_dry_run ? 0 : settings->keep_after_flush_ms,
        .gather_ms = MIN(GATHER_MAX_MS, settings->flush_interval_ms / 4),
        .reader_count = (size_t)settings->flushers, /* the lane for lock waits is never done */
        .on_written = wake_flushers,
        .context = shared,
    };
    shared->wal = wal_open(&options, error);
    if (shared->wal)
        wal_each_source(shared->wal, recover_source, shared);
    return shared->wal;
}

struct write_state *write_state_open(const struct configuration *configuration, enum write_mode mode,
                                     const char *wal_path, struct error *error)
{
    const struct write_behind_settings *settings = write_behind_settings_of(configuration);
    struct write_state *shared = g_new(struct write_state, 1);
    *shared = (struct write_state){
        .mode = mode,
        .settings = settings,
        .mysql = configuration->mysql,
        .kafka = configuration->kafka,
        .lane_count = (size_t)settings->flushers + 1,
        .sources = g_ptr_array_new_with_free_func((GDestroyNotify)source_free),
        .sources_by_name = g_hash_table_new(g_str_hash, g_str_equal),
        .lanes = g_new0(struct flusher_share, (size_t)settings->flushers + 1),
        .latest = configuration_hold(configuration),
        .is_draining = mode == WRITE_MODE_REPLAY,
    };
    monitor_init(&shared->monitor);
    for (size_t i = 0; i < shared->lane_count; i++)
        shared->lanes[i].sources = g_ptr_array_new();
    if (open_wal(shared, wal_path ? wal_path : settings->wal_dir, error))
        return shared;
    write_state_close(shared);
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

void write_state_close(struct write_state *shared)
{
    if (shared->wal)
        wal_close(shared->wal);
    if (shared->wal_path && shared->mode == WRITE_MODE_DRY_RUN)
        remove_temporary_wal(shared->wal_path);
    for (size_t i = 0; i < shared->lane_count; i++)
        g_ptr_array_unref(shared->lanes[i].sources);
    g_free(shared->lanes);
    g_hash_table_destroy(shared->sources_by_name);
    g_ptr_array_unref(shared->sources);
    configuration_release(shared->latest);
    monitor_destroy(&shared->monitor);
    g_free(shared->wal_path);
    g_free(shared);
}

void write_state_reload(struct write_state *shared, const struct configuration *configuration)
{
    MONITOR_HOLD(&shared->monitor);
    configuration_release(shared->latest);
    shared->latest = configuration_hold(configuration);
    write_state_notify(shared);
}
