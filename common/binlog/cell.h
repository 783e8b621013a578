/* Reads one value of a row. No I/O. */
#pragma once

#include "common/binlog/layout.h"
#include "common/datum.h"

/* Gives a number or a string: an ENUM's position, a SET's bits, a TIMESTAMP's seconds since 1970, binary data
 * as it is, and text in UTF-8. Fails if the value can't be known for sure. */
MUST_CHECK bool cell_unpack(const struct stored_column *column, struct text bytes, struct datum *value,
                            struct arena *arena, struct error *error);

/* Whether it is declared as one of MariaDB's UUID, INET4 and INET6, which are stored as bytes and read as
 * text. */
bool cell_is_shown_as_text(const struct stored_column *column);
