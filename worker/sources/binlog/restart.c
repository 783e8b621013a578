#include "worker/sources/binlog/restart.h"

#include <stdlib.h>

/* A run that takes no connections can't be seen, so only an absence as short as a plain restart is trusted.
 */
enum { LONGEST_ABSENCE_MS = 60000, TIME_GRAIN_MS = 1000 };

void server_watch_note_answer(struct server_watch *watch, int64_t now_ms)
{
    if (llabs(now_ms - watch->answered_ms) > LONGEST_ABSENCE_MS)
        watch->since_ms = now_ms;
    watch->answered_ms = now_ms;
}

const char *restart_find_doubt(struct file_ending ending, int64_t next_file_ms, int64_t watched_since_ms)
{
    if (ending.kind == FILE_BREAKS_OFF)
        return "MySQL crashed or was restored from a snapshot, and may have lost commits";
    if (ending.kind == FILE_IS_ROTATED || watched_since_ms == 0)
        return NULL;
    if (llabs(next_file_ms - ending.time_ms) > LONGEST_ABSENCE_MS)
        return "MySQL was down for over a minute, and may have been restored or run without its binlog";
    if (ending.time_ms + TIME_GRAIN_MS <= watched_since_ms)
        return "MySQL restarted while this worker wasn't watching, and may have been restored or run without "
               "its binlog";
    return NULL;
}
