#pragma once

#include <glib.h>
#include <stdint.h>

#include "common/arena.h"
#include "common/sql/type.h"

enum mysql_value_kind {
    MYSQL_VALUE_NUMBER,
    MYSQL_VALUE_TIME,
    MYSQL_VALUE_TEXT,
    MYSQL_VALUE_BYTES,
    MYSQL_VALUE_LABEL, /* ENUM or SET */
};

/* What one statement gave. */
struct mysql_result {
    size_t row_count, column_count;
    enum mysql_value_kind *kinds; /* of each column */
    enum column_kind *types;      /* the same for INTEGER, BIT and TIMESTAMP; the others are unknown */

    struct text *cells; /* row after row; each ends with a NUL, and `data` is NULL for NULL */
    uint64_t affected;  /* for an UPDATE, the rows that matched, changed or not */
};

static inline struct text mysql_result_text(const struct mysql_result *result, size_t row, size_t column)
{
    return result->cells[row * result->column_count + column];
}

/* "" and 0 for NULL. */
const char *mysql_result_string(const struct mysql_result *result, size_t row, size_t column);
int64_t mysql_result_integer(const struct mysql_result *result, size_t row, size_t column);
/* Of a SHOW VARIABLES or SHOW STATUS. NULL if the server has none of that name. */
const char *mysql_result_variable(const struct mysql_result *variables, const char *name);

/* Reads the result that is next on a MYSQL handle and, unless `results` is NULL, appends it there. */
bool mysql_result_read(void *handle, GArray *results, struct arena *arena);
