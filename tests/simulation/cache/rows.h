/* A model of the application and its MySQL: rows that change, a change event for each, and slow readers that
 * cache a row as late as the delay allows. */
#pragma once

#include "tests/simulation/cache/nodes.h"

enum { SECOND_DELETE_AFTER_MS = 200, MOST_CHANGES = 400 };

struct change {
    int row, version;
    int64_t sent_ms;
    int64_t on_primary_ms, everywhere_ms; /* when it can be read */
    bool is_xa;
    bool is_beyond_reach; /* the source lost it in a way that leaves no trace */
};

extern struct change changes[MOST_CHANGES];
extern int change_count;

/* `publish` hands each change to the source. */
void rows_begin(void (*publish)(struct change *change));
void rows_publish_to_topic(struct change *change);
/* A slow change is one that can't be read for a good while after its event. */
void rows_change_one(bool is_slow);
/* MySQL loses a change that the application may have cached. Its row goes back, which is a change that no
 * event tells of. */
void rows_undo(struct change *lost, bool leaves_trace);
