/* How long work has waited, judged by two counters that rise: how far the work goes, and how far it is done.
 * It needs no timestamps, which producers choose and which are old after a restart. No I/O. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { BACKLOG_SAMPLES = 16 };

/* Zeroed, it is empty. */
struct backlog {
    struct {
        int64_t end, seen_ms;
    } samples[BACKLOG_SAMPLES]; /* oldest first */
    size_t count;
};

/* Call it regularly. Returns how long ago the oldest open work was first seen. Near `limit_ms`, the answer is
 * short by at most an eighth of that. */
int64_t backlog_age_ms(struct backlog *backlog, int64_t done, int64_t end, int64_t now_ms, int64_t limit_ms);
