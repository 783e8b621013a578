/* Positions that the reader of topics keeps in cachewarden_checkpoints, in rows of their own with a NULL
 * `position`. The offset is in message_time_ms. Every call blocks. */
#pragma once

#include "common/kafka/first_start.h"
#include "common/kafka/members.h"
#include "common/mysql/connection.h"

/* For one thread at a time, except that any may interrupt the connection. */
struct notes {
    struct mysql_connection *connection; /* open only during a call */
    const char *prefix;                  /* of the rows' names */
    bool is_dry_run;                     /* nothing is written */
};

#define NOTES_OF_STARTS "started:"
#define NOTES_OF_FIRST_MESSAGES "first:"
#define NOTES_OF_MEMBERS "member:"

struct position_store notes_store(struct notes *notes);
/* Of a member's note it keeps only the time. */
struct member_store notes_member_store(struct notes *notes);

/* The name of the note that holds the position after a partition's oldest message in an epoch. */
char *notes_name_first_message(const char *topic, int32_t partition, uint32_t epoch);
