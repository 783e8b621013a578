#pragma once

#include "worker/invalidate/cache/cache.h"
#include "worker/invalidate/cache/protected_keys.h"
#include "worker/invalidate/feed/dead_letters.h"
#include "worker/invalidate/watch/arrivals.h"
#include "worker/invalidate/work/tally.h"

/* Turns messages into batches of orders, and those that it can't read into dead letters. */

struct intake_options {
    const struct cache *cache; /* NULL in a dry run, which makes no orders */
    struct budget *budget;
    struct tallies *tallies;
    struct dead_letters *dead_letters;
    const struct protected_keys *protected_keys;
    size_t most_targets_per_order;
    /* At each flush, even with no orders: messages that are parked or unreadable take memory too. */
    void (*submit)(void *context, struct order_queue *orders);
    void *context;
};

/* Narrows a redo to the keys that need it. `slot` is -1 for a sweep. */
struct intake_filter {
    bool (*wants)(void *context, int64_t offset, int slot);
    void *context;
};

struct intake *intake_new(struct event_base *base, const struct configuration *configuration,
                          const struct intake_options *options);
void intake_free(struct intake *intake);

/* Notes there each change event that is read for the first time. It must outlive the reading. */
void intake_note_arrivals(struct intake *intake, struct arrivals *arrivals);

/* Uses this configuration's rules from now on, and holds it. */
void intake_reload(struct intake *intake, const struct configuration *configuration);

/* Claims these consecutive messages in the ledger. `filter` may be NULL. Their orders go out by the next
 * flush. Returns how many it took: at least one, and no more once memory is full. */
size_t intake_take(struct intake *intake, struct ledger *ledger, rd_kafka_message_t **messages, size_t count,
                   const struct intake_filter *filter);
void intake_flush(struct intake *intake);
/* Claims the lost offsets from the ledger's position to `next_offset`, which may be none, until the keys that
 * they could have named are swept. */
void intake_take_gap(struct intake *intake, struct ledger *ledger, int64_t next_offset);
/* Holds a claim in the ledger until the table's keys are swept. The names must last as long. */
void intake_sweep_table(struct intake *intake, struct ledger *ledger, struct text database,
                        struct text table);
/* See decoder_distrust_columns. */
void intake_distrust_columns(struct intake *intake);
/* See topics_is_of_other_table. */
bool intake_is_of_other_table(struct intake *intake, const char *topic);

/* Whether it holds messages that only wait for memory. They should be finished before more are read. */
bool intake_is_behind(const struct intake *intake);
/* How many messages wait for column types from MySQL. */
size_t intake_parked(const struct intake *intake);
cJSON *intake_describe_templates(const struct intake *intake);
double intake_total_messages(void);
