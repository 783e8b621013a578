#pragma once

#include "worker/session/session.h"

/* cachewarden_archive, in the database of the `mysql` URL. */

enum { ARCHIVE_FORMAT = 1, ARCHIVE_LONGEST_KEY = 3000 };

/* Connects, creates the table if it is missing and `may_create` is set, and takes a lock that keeps any other
 * archive or restore away until the connection ends. */
MUST_CHECK bool archive_table_open(struct session *session, bool may_create, struct error *error);

/* Deletes the rows of these keys, an array of struct text. */
MUST_CHECK bool archive_table_delete(struct session *session, const GArray *keys, struct error *error);
