#pragma once

#include "worker/changes/arrivals.h"
#include "worker/engine/pending/tally.h"
#include "worker/engine/redis/router.h"
#include "worker/rules/protected_keys.h"
#include "worker/sources/source.h"

/* Turns messages into batches of ops, and those that it can't read into dead letters. */

struct dispatcher_options {
    const struct router *router; /* NULL in a dry run, which makes no ops */
    struct budget *budget;
    struct tallies *tallies;
    const struct change_source *source;
    const struct protected_keys *protected_keys;
    size_t most_targets_per_op;
    /* At each flush, even with no ops: messages that are parked or unreadable take memory too. */
    void (*submit)(void *context, struct op_queue *ops);
    void *context;
};

/* Narrows a redo to the keys that need it. `slot` is -1 for a sweep. */
struct dispatcher_filter {
    bool (*wants)(void *context, int64_t offset, int slot);
    void *context;
};

struct dispatcher *dispatcher_new(struct event_base *base, const struct configuration *configuration,
                                  const struct dispatcher_options *options);
void dispatcher_free(struct dispatcher *dispatcher);

/* Notes there each change event that is read for the first time. It must outlive the reading. */
void dispatcher_note_arrivals(struct dispatcher *dispatcher, struct arrivals *arrivals);

/* Uses this configuration's rules from now on, and holds it. */
void dispatcher_reload(struct dispatcher *dispatcher, const struct configuration *configuration);

/* Opens a range for these consecutive messages in the tracker. `filter` may be NULL. Their ops go out by the
 * next flush. Returns how many it took: at least one, and no more once memory is full. */
size_t dispatcher_take(struct dispatcher *dispatcher, struct offset_tracker *tracker,
                       const struct log_record *records, size_t count,
                       const struct dispatcher_filter *filter);
void dispatcher_flush(struct dispatcher *dispatcher);
/* Opens a range for the lost offsets from the tracker's position to `next_offset`, which may be none, until
 * the keys that they could have named are swept. */
void dispatcher_take_gap(struct dispatcher *dispatcher, struct offset_tracker *tracker, int64_t next_offset);
/* Holds a range in the tracker until the table's keys are swept. The names must last as long. */
void dispatcher_sweep_table(struct dispatcher *dispatcher, struct offset_tracker *tracker,
                            struct text database, struct text table);
/* See decoder_distrust_columns. */
void dispatcher_distrust_columns(struct dispatcher *dispatcher);
/* See topics_is_of_other_table. */
bool dispatcher_is_of_other_table(struct dispatcher *dispatcher, const char *topic, unsigned contents);

/* Whether it holds messages that only wait for memory. They should be finished before more are read. */
bool dispatcher_is_behind(const struct dispatcher *dispatcher);
/* How many messages wait for column types from MySQL. */
size_t dispatcher_parked(const struct dispatcher *dispatcher);
cJSON *dispatcher_describe_templates(const struct dispatcher *dispatcher);
double dispatcher_total_messages(void);
