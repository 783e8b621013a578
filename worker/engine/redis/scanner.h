#pragma once

#include "common/timer.h"
#include "worker/engine/redis/sweeper.h"

/* Makes one pass at a time over the keys of every node, and deletes those that its sweeps name. */
struct scanner;

struct scanner_report {
    /* Of the latest pass. */
    bool is_under_way;
    bool is_incomplete; /* it may have missed keys */
    bool is_refused;    /* SCAN is not to be had, as opposed to an outage */
    int64_t examined, deleted;

    char *trouble; /* as sweeper_trouble */
    char *last_left_key;
    uint64_t steps;
};

/* It fires `next_step` whenever scanner_advance is due. With 0, its deletes have no limit. */
struct scanner *scanner_new(const struct sweeper_options *options, int64_t deletes_per_second,
                            struct timer *next_step);
/* Hands back the sweeps of a pass that is under way. */
void scanner_free(struct scanner *scanner, struct op_queue *sweeps);

/* Takes from `waiting` as many sweeps as one pass can serve. */
void scanner_begin(struct scanner *scanner, struct op_queue *waiting);
/* True once the pass is over, and scanner_end must follow. */
bool scanner_advance(struct scanner *scanner);
/* Hands the sweeps back. The trouble is kept if they are to be repeated. */
void scanner_end(struct scanner *scanner, bool is_repeated, struct op_queue *sweeps);

void scanner_lose_node(struct scanner *scanner, const struct node *node);
const struct scanner_report *scanner_report(const struct scanner *scanner);
