#pragma once

#include <stdint.h>

#include "common/text.h"

enum message_format {
    MESSAGE_UNKNOWN, /* also a tombstone */
    MESSAGE_DEBEZIUM,
    MESSAGE_FLATTENED,
    MESSAGE_CANAL,
    MESSAGE_MAXWELL,
    MESSAGE_DELETE_CACHE,
};

/* What a message says about itself. Whatever it doesn't say is zero or empty. */
struct message_facts {
    enum message_format format;
    int64_t commit_time_ms; /* by the database's clock, often in whole seconds; 0 for a snapshot row */
    struct text binlog_file;
    int64_t binlog_position; /* of a point inside the change's transaction, not of its end */
    struct text gtid;
    int64_t server_id; /* of the server where the change was first made */
};
