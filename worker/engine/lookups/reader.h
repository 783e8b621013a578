#pragma once

#include "common/mysql/connection.h"
#include "worker/rules/lookup.h"

/* Asks MySQL for the rows of lookups, on a read-only session. It blocks, and is for one thread at a time. */
struct lookup_reader;

struct lookup_statement {
    struct lookup_terms terms;
    const struct text *values;
    size_t count;
    size_t most_rows;
    bool wants_plan; /* EXPLAIN's table in place of the rows */

    struct mysql_result rows; /* one more than the most, if there are more */
};

/* Where a lookup that is read in pages has got to. Start from zero. */
struct lookup_cursor {
    GString *order, *after; /* SQL */
    bool is_at_end;
};

/* The settings must outlive it. */
struct lookup_reader *lookup_reader_new(const struct mysql_settings *settings);
void lookup_reader_free(struct lookup_reader *reader);
struct mysql_connection *lookup_reader_connection(const struct lookup_reader *reader);

/* Runs the statements in one round trip. Their rows are in the arena. */
MUST_CHECK bool lookup_reader_read(struct lookup_reader *reader, struct lookup_statement *statements,
                                   size_t count, struct arena *arena, struct error *error);
/* Reads the statement's next rows, and moves the cursor. No statement stays open between pages, since it
 * would hold up DDL, and with that every query of the table. */
MUST_CHECK bool lookup_reader_read_page(struct lookup_reader *reader, struct lookup_statement *statement,
                                        struct lookup_cursor *cursor, struct arena *arena,
                                        struct error *error);
void lookup_cursor_clear(struct lookup_cursor *cursor);
