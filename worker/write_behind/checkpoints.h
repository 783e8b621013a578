/* The table cachewarden_checkpoints. */
#pragma once

#include "common/mysql/connection.h"
#include "worker/write_behind/history/history.h"

struct checkpoint {
    const char *source;
    struct position position; /* unknown if the table has none */
    struct history *history;  /* read and stored together with it, unless NULL */
};

struct checkpoint_row {
    struct checkpoint checkpoint;
    const char *updated_at; /* UTC */
};

/* Fills in the positions, without locking. */
MUST_CHECK bool checkpoints_read(struct mysql_connection *connection, struct checkpoint *checkpoints,
                                 size_t count, struct error *error);

/* Starts a transaction, locks the sources' rows, adding any that are missing, and fills in the positions. */
MUST_CHECK bool checkpoints_begin(struct mysql_connection *connection, struct checkpoint *checkpoints,
                                  size_t count, struct error *error);

/* Stores the known positions among these, which may be none, with their histories, and commits that
 * transaction. After a failure that closed the connection, the commit may still have happened. */
MUST_CHECK bool checkpoints_commit(struct mysql_connection *connection, const struct checkpoint *checkpoints,
                                   size_t count, struct error *error);

/* Every row that has a position, in name order, in the arena. */
MUST_CHECK bool checkpoints_list(struct mysql_connection *connection, struct checkpoint_row **rows,
                                 size_t *count, struct arena *arena, struct error *error);

/* How long ago any instance first asked this. Outside a transaction. */
MUST_CHECK bool checkpoints_age_of_streams(struct mysql_connection *connection, int64_t *age_ms,
                                           struct error *error);
