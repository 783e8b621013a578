#pragma once

#include "worker/engine/dispatcher.h"
#include "worker/engine/double_delete.h"
#include "worker/engine/marker/keeper.h"

/* Everything between a message and Redis, wired together on one event loop. The service feeds it from a
 * source, `replay` through that source's redo alone, and a deleter submits ops itself. */

enum engine_mode { ENGINE_LIVE, ENGINE_DRY_RUN, ENGINE_REPLAY, ENGINE_DIRECT };

struct engine {
    enum engine_mode mode;
    struct arena arena;
    struct budget budget;
    struct tallies tallies;
    struct protected_keys protected_keys;
    size_t most_targets_per_op;
    /* A deleter has neither. */
    const struct change_source *source;
    struct dispatcher *dispatcher;
    /* A dry run has none of these, and only the service has markers. */
    struct router *router;
    struct sweeper *sweeper;
    struct double_delete *double_delete;
    struct marker_keeper *markers;

    uint64_t lost_connections; /* to Redis */
    bool is_draining;
    bool is_held;
};

/* The source and the configuration must outlive the engine. */
void engine_open(struct engine *engine, struct event_base *base, const struct configuration *configuration,
                 enum engine_mode mode, const struct change_source *source);
/* Only the side that faces Redis; it needs no source. `options` supplies `refused` and its context. */
void engine_open_direct(struct engine *engine, struct event_base *base,
                        const struct configuration *configuration, const struct invalidate_settings *settings,
                        const char *part, struct double_delete_options options);
/* Drops the work that is left. Trackers must have been forgotten by the markers, and no longer be committed.
 */
void engine_close(struct engine *engine);

/* Holds the source back while memory is full, Redis has enough to do, or the engine is draining. */
void engine_regulate(struct engine *engine);
/* Whether waiting until this monotonic time could finish or record anything more. */
bool engine_has_work_before(const struct engine *engine, int64_t deadline_ms);

/* The service waits for Redis for ever; a command gives up once nothing has moved for a while. */
struct stall_watch {
    int64_t limit_ms;
    int64_t last_progress_ms;
    uint64_t last_outcomes;
};

struct stall_watch stall_watch_start(const struct redis_settings *redis);
/* Call it often. `has_input` says that the caller has fed the engine since the last call. */
bool engine_is_stalled(const struct engine *engine, struct stall_watch *watch, bool has_input);
/* Says so, with the cause if that is known. */
void engine_explain_stall(const struct engine *engine, const struct stall_watch *watch, struct error *error);
