/* Asks MySQL about its binlog, and dumps it. Every call blocks. For one thread at a time. */
#pragma once

#include "common/binlog/layout.h"
#include "worker/config/invalidate_settings.h"
#include "worker/sources/binlog/place.h"
#include "worker/sources/binlog/restart.h"

struct binlog_file {
    const char *name;
    int64_t start, end; /* as offsets */
};

struct binlog_server {
    struct mysql_settings settings;
    struct mysql_connection *queries, *dump;
    bool follows_primary;
    bool has_lacked_binlog;    /* at some attempt to open it */
    struct server_watch watch; /* binlog_server_find_end keeps it up */

    /* As of the last time that it opened. */
    int64_t clock_lead_ms; /* over this machine's */
    /* As of binlog_server_list_files; at least one, the oldest first. */
    struct binlog_file *files;
    size_t file_count;
    struct arena file_arena;
};

/* If it `follows_primary`, a question fails once the address leads to another server. The configuration must
 * outlive it. */
void binlog_server_init(struct binlog_server *server, const struct configuration *configuration,
                        bool follows_primary);
void binlog_server_clear(struct binlog_server *server);
/* From any thread: fails the call in progress and every later one. */
void binlog_server_interrupt(struct binlog_server *server);

/* Does nothing if it is open already. The other calls need it. */
MUST_CHECK bool binlog_server_open(struct binlog_server *server, struct error *error);
void binlog_server_close(struct binlog_server *server);
/* Tells it from other servers, once it is open. Never 0. */
uint64_t binlog_server_identity(const struct binlog_server *server);

MUST_CHECK bool binlog_server_find_end(struct binlog_server *server, struct binlog_end *end,
                                       struct error *error);
MUST_CHECK bool binlog_server_list_files(struct binlog_server *server, struct error *error);
/* Returns NULL on failure, and else a table for g_hash_table_unref. */
collation_names *binlog_server_read_collations(struct binlog_server *server, struct error *error);

/* These go by the files as they were last listed. */

/* NULL unless the offset is in a file, or at its end. */
const struct binlog_file *binlog_server_file_at(const struct binlog_server *server, int64_t offset);
int64_t binlog_server_bytes_between(const struct binlog_server *server, int64_t from, int64_t until);
/* Read its events from `dump`. */
MUST_CHECK bool binlog_server_start_dump(struct binlog_server *server, int64_t offset, struct error *error);
/* The first transaction of this time or later, by the server's clock, or else the end. It is the oldest
 * offset if even the oldest file is newer. */
MUST_CHECK bool binlog_server_find_time(struct binlog_server *server, int64_t time_ms, int64_t *offset,
                                        struct error *error);
/* The size of the event that ends at the offset, for which it reads the file up to there. 0 if that is the
 * file's first, or can't be reached. */
MUST_CHECK bool binlog_server_measure_event_before(struct binlog_server *server, int64_t offset,
                                                   uint32_t *size, struct error *error);
/* The offset after the event that starts at this one. */
MUST_CHECK bool binlog_server_skip_event(struct binlog_server *server, int64_t *offset, struct error *error);
