#include "worker/session/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"

enum { REDRAW_INTERVAL_MS = 250 };

#define ERASE_LINE "\r\033[K"

void progress_add(struct progress *progress, int64_t amount)
{
    if (!progress)
        return;
    int64_t now_ms = clock_monotonic_ms();
    progress->done += amount;
    if (!progress->started_ms)
        progress->started_ms = now_ms;
    if (now_ms - MAX(progress->started_ms, progress->drawn_ms) < REDRAW_INTERVAL_MS || !isatty(STDERR_FILENO))
        return;
    progress->drawn_ms = now_ms;
    char share[16] = "";
    if (progress->total > 0)
        g_snprintf(share, sizeof share, " (%d%%)", (int)MIN(progress->done * 100 / progress->total, 100));
    fprintf(stderr, ERASE_LINE "%s: %" PRId64 " %s%s, %" PRId64 " a second", progress->action, progress->done,
            progress->unit, share, progress->done * 1000 / MAX(now_ms - progress->started_ms, 1));
}

void progress_clear(struct progress *progress)
{
    if (!progress || !progress->drawn_ms)
        return;
    fputs(ERASE_LINE, stderr);
    progress->drawn_ms = 0;
}
