#include "common/backlog.h"

#include <glib.h>

int64_t backlog_age_ms(struct backlog *backlog, int64_t done, int64_t end, int64_t now_ms, int64_t limit_ms)
{
    size_t kept = 0;
    for (size_t i = 0; i < backlog->count; i++) {
        backlog->samples[i].end = MIN(backlog->samples[i].end, end); /* a log can be cut short */
        if (backlog->samples[i].end > done)
            backlog->samples[kept++] = backlog->samples[i];
    }
    backlog->count = kept;
    if (end <= done)
        return 0;
    if (kept == BACKLOG_SAMPLES) {
        backlog->samples[kept - 1].end = end;
    } else if (kept == 0 || (end > backlog->samples[kept - 1].end &&
                             now_ms - backlog->samples[kept - 1].seen_ms >= limit_ms / 8)) {
        backlog->samples[kept].end = end;
        backlog->samples[backlog->count++].seen_ms = now_ms;
    }
    return now_ms - backlog->samples[0].seen_ms;
}
