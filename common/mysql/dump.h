/* Receives the binlog as a replica does, with either client library. Every call blocks. */
#pragma once

#include "common/mysql/connection.h"

/* Asks for the binlog from that place on, as a replica with this id. The connection must be open, and then
 * takes no more statements. */
MUST_CHECK bool mysql_dump_start(struct mysql_connection *connection, const char *file, uint32_t position,
                                 uint32_t server_id, struct error *error);
/* Waits for the next event, which lasts until the next call. A failure closes the connection. */
MUST_CHECK bool mysql_dump_read_event(struct mysql_connection *connection, struct text *event,
                                      struct error *error);

/* These tell why it has failed. */
bool mysql_dump_met_large_event(const struct mysql_connection *connection);
bool mysql_dump_cannot_be_sent(const struct mysql_connection *connection);
