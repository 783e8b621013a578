#pragma once

#include "worker/engine/dead_letters.h"
#include "worker/engine/dispatcher.h"
#include "worker/engine/double_delete.h"
#include "worker/engine/marker/keeper.h"
#include "worker/engine/redo.h"

/* Everything between a message and Redis, wired together on one event loop. The service feeds it from its
 * sources, `replay` through their redos alone, and a deleter submits ops itself. */

enum engine_mode { ENGINE_LIVE, ENGINE_DRY_RUN, ENGINE_REPLAY, ENGINE_DIRECT };

/* Zeroed, the engine has no such source. */
struct engine_source {
    struct redo *redo;
    struct dead_letters *letters;
    struct marker_keeper *markers; /* only the service has them, unless it is a dry run */

    /* Set by the live reading, if there is one. `hold` is called often, also when nothing has changed. */
    void (*hold)(void *context, bool is_held);
    void *context;
    double oldest_seconds; /* of its pending work; NaN if unknown */
};

struct engine {
    struct event_base *base;
    enum engine_mode mode;
    struct arena arena;
    struct budget budget;
    struct tallies tallies;
    struct protected_keys protected_keys;
    size_t most_targets_per_op;
    struct engine_source sources[SOURCE_KINDS], *last_source; /* the last one added */
    struct change_source any_source;
    struct dispatcher *dispatcher; /* a deleter has none */
    /* A dry run has none of these. */
    struct router *router;
    struct sweeper *sweeper;
    struct lookup_runner *lookups; /* only with `mysql` */
    struct double_delete *double_delete;

    uint64_t lost_connections; /* to Redis */
    bool is_draining;
    bool is_held;
    unsigned first_reader; /* the one to be let go first */
};

/* The configuration must outlive the engine. */
void engine_open(struct engine *engine, struct event_base *base, const struct configuration *configuration,
                 enum engine_mode mode);
/* Takes the reader and the letters. */
struct engine_source *engine_add_source(struct engine *engine, const struct configuration *configuration,
                                        enum source_kind kind, struct redo_reader *reader,
                                        struct dead_letters *letters);
/* Only the side that faces Redis; it needs no source. `options` supplies `refused` and its context. */
void engine_open_direct(struct engine *engine, struct event_base *base,
                        const struct configuration *configuration, const struct invalidate_settings *settings,
                        const char *part, struct double_delete_options options);
/* Drops the work that is left. Trackers must have been forgotten by the markers, and no longer be committed.
 */
void engine_close(struct engine *engine);

/* Holds the sources back while memory is full, Redis has enough to do, or the engine is draining. */
void engine_regulate(struct engine *engine);
/* Whether waiting until this monotonic time could finish or record anything more. */
bool engine_has_work_before(const struct engine *engine, int64_t deadline_ms);

size_t engine_pending_redos(const struct engine *engine);

/* For a live reading to call about ten times a second, with the age of its oldest pending work. */
void engine_note_tick(struct engine *engine, enum source_kind kind, double oldest_seconds);
/* Of all the sources; NaN if any is unknown. */
double engine_oldest_seconds(const struct engine *engine);
/* Says why a source's work is overdue, as far as the engine shows it. `is_unread` if it has yet to be read.
 */
void engine_explain_overdue(const struct engine *engine, enum source_kind kind,
                            const struct invalidate_settings *settings, bool is_unread, struct error *cause);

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
