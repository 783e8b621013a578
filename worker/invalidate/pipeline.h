#pragma once

#include "worker/invalidate/cache/markers.h"
#include "worker/invalidate/schedule.h"

/* Everything between a Kafka message and Redis, wired together on one event loop. The service feeds it from
 * its group's partitions; `replay` feeds it through the redo alone; a deleter submits orders itself. */

enum pipeline_mode { PIPELINE_LIVE, PIPELINE_DRY_RUN, PIPELINE_REPLAY };

struct pipeline {
    struct arena arena;
    struct budget budget;
    struct tallies tallies;
    struct protected_keys protected_keys;
    size_t most_targets_per_order;
    /* A deleter has none of these four. */
    rd_kafka_t *client;
    struct dead_letters *dead_letters;
    struct intake *intake;
    struct redo *redo;
    /* A dry run has none of these, and only the service has markers. */
    struct cache *cache;
    struct sweeper *sweeper;
    struct schedule *schedule;
    struct markers *markers;

    bool is_draining;
    bool is_held;
    bool is_redo_first;
    struct kafka_reader *reader; /* the live one, if any: held back along with the redo's */
};

/* `client` is for look-ups; it and the configuration must outlive the pipeline. */
void pipeline_open(struct pipeline *pipeline, struct event_base *base,
                   const struct configuration *configuration, enum pipeline_mode mode, rd_kafka_t *client);
/* Only the side that faces Redis, which needs no Kafka. `options` supplies `refused` and its context. */
void pipeline_open_direct(struct pipeline *pipeline, struct event_base *base,
                          const struct configuration *configuration,
                          const struct invalidate_settings *settings, const char *part,
                          struct schedule_options options);
/* Drops the work that is left. Ledgers must have been forgotten by the markers, and no longer be committed.
 */
void pipeline_close(struct pipeline *pipeline);

/* Holds the readers back while memory is full, Redis has enough to do, or the pipeline is draining. */
void pipeline_regulate(struct pipeline *pipeline);
/* Whether waiting until this monotonic time could finish or record anything more. */
bool pipeline_has_work_before(const struct pipeline *pipeline, int64_t deadline_ms);

/* The service waits for Redis for ever; a command gives up once nothing has moved for a while. */
struct stall_watch {
    int64_t limit_ms;
    int64_t last_progress_ms;
    uint64_t last_outcomes;
};

struct stall_watch stall_watch_start(const struct redis_settings *redis);
/* Call it often. `has_input` says that the caller has fed the pipeline since the last call. */
bool pipeline_is_stalled(const struct pipeline *pipeline, struct stall_watch *watch, bool has_input);
/* Says so, with the cause if that is known. */
void pipeline_explain_stall(const struct pipeline *pipeline, const struct stall_watch *watch,
                            struct error *error);
