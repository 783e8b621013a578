/* The client library's side of a connection, for the files of this folder. */
#pragma once

#include <mysql.h>

#include "common/mysql/connection.h"

/* NULL while it is closed. */
MYSQL *mysql_connection_handle(const struct mysql_connection *connection);
/* Takes the library's last error as the connection's, and closes it if it is lost. Returns false. */
bool mysql_connection_fail(struct mysql_connection *connection, struct error *error);
/* For a failure that the library doesn't know of. Returns false. */
bool mysql_connection_fail_closed(struct mysql_connection *connection, enum mysql_failure failure,
                                  const char *reason, struct error *error);
