#pragma once

#include "common/mysql/connection.h"

/* A point in the primary's history, as an SQL condition that is true on a replica that has reached it: by
 * GTID where the primary has them, else by binlog file and position. Free the result with g_free; NULL on
 * failure, as when the server is read-only. The condition is also true on the primary itself, since a listed
 * replica may have been promoted. */
char *position_sample(struct mysql_connection *primary, struct error *error);

MUST_CHECK bool position_test(struct mysql_connection *replica, const char *position, bool *is_reached,
                              struct error *error);
