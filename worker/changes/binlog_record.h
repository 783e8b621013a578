/* The form in which the binlog's changes reach the rules. A record stands alone, so it can wait in a queue or
 * become a dead letter. Its value is a head and a body. For rows, its key is their layout. */
#pragma once

#include "common/binlog/event.h"

/* Dead letters store these. */
enum binlog_record_kind {
    RECORD_INSERT = 'i', /* the body of these four is a rows event's, from its count of columns on */
    RECORD_UPDATE = 'u',
    RECORD_PARTIAL_UPDATE = 'p',
    RECORD_DELETE = 'd',
    RECORD_DDL = 'q', /* the key is the default database, and the body the statement in UTF-8 */
    RECORD_GAP = 'g', /* the key is a database and a table, each ending in a NUL, and any former types; the
                         body is the cause */
};

struct binlog_record_head {
    char kind;
    char server_id[4], time_ms[8]; /* little-endian */
};

struct binlog_record_head binlog_record_head(enum binlog_record_kind kind, uint32_t server_id,
                                             int64_t time_ms);
enum binlog_record_kind binlog_record_kind_of_rows(enum binlog_event_kind kind);

/* Which rows changed can't be told. The names are empty if it may be any table's. One without a cause is in a
 * cascade's parent that has no rule, and is not reported. */
struct binlog_gap {
    struct text database, table, cause;
    struct text former_types; /* as from layout_list_former_types */
};

/* False for a record of any other kind. */
bool binlog_record_read_gap(struct text key, struct text value, struct binlog_gap *gap);
