/* Judges a restart of the server. While it was down it may have been restored, or have run without its
 * binlog, and neither leaves a trace there. No I/O. */
#pragma once

#include "common/binlog/event.h"

/* How long the server has been watched: it has answered, with its binlog on, at least once a minute. Zeroed,
 * it is not. The times are by the wall clock. */
struct server_watch {
    int64_t since_ms, answered_ms;
};

void server_watch_note_answer(struct server_watch *watch, int64_t now_ms);

/* How a file of the binlog ends. Zeroed, it breaks off. */
struct file_ending {
    enum { FILE_BREAKS_OFF, FILE_IS_ROTATED, FILE_IS_STOPPED } kind;
    int64_t time_ms;
};

/* Why changes may be missing between a file and the next, or NULL. The times are by the server's clock.
 * `watched_since_ms` is 0 when changes are read again, since the first reading has judged each clean stop. */
const char *restart_find_doubt(struct file_ending ending, int64_t next_file_ms, int64_t watched_since_ms);
