#include "common/mysql/result.h"

#include <mysql.h>

const char *mysql_result_string(const struct mysql_result *result, size_t row, size_t column)
{
    const char *string = mysql_result_text(result, row, column).data;
    return string ? string : "";
}

int64_t mysql_result_integer(const struct mysql_result *result, size_t row, size_t column)
{
    return g_ascii_strtoll(mysql_result_string(result, row, column), NULL, 10);
}

static enum mysql_value_kind kind_of(const MYSQL_FIELD *field)
{
    enum { BINARY_CHARACTER_SET = 63 };
    if (field->flags & (ENUM_FLAG | SET_FLAG))
        return MYSQL_VALUE_LABEL;
    if (field->type == MYSQL_TYPE_DATE || field->type == MYSQL_TYPE_TIME ||
        field->type == MYSQL_TYPE_DATETIME || field->type == MYSQL_TYPE_TIMESTAMP)
        return MYSQL_VALUE_TIME;
    if (IS_NUM(field->type))
        return MYSQL_VALUE_NUMBER;
    return field->charsetnr == BINARY_CHARACTER_SET ? MYSQL_VALUE_BYTES : MYSQL_VALUE_TEXT;
}

static enum column_kind type_of(const MYSQL_FIELD *field)
{
    switch (field->type) {
    case MYSQL_TYPE_TINY:
    case MYSQL_TYPE_SHORT:
    case MYSQL_TYPE_INT24:
    case MYSQL_TYPE_LONG:
    case MYSQL_TYPE_LONGLONG:
        return COLUMN_INTEGER;
    case MYSQL_TYPE_BIT:
        return COLUMN_BIT;
    case MYSQL_TYPE_TIMESTAMP:
        return COLUMN_TIMESTAMP;
    default:
        return COLUMN_UNKNOWN;
    }
}

static struct mysql_result copy_rows(MYSQL_RES *rows, struct arena *arena)
{
    struct mysql_result result = {.row_count = mysql_num_rows(rows), .column_count = mysql_num_fields(rows)};
    result.kinds = ARENA_NEW(arena, enum mysql_value_kind, result.column_count);
    result.types = ARENA_NEW(arena, enum column_kind, result.column_count);
    for (unsigned i = 0; i < result.column_count; i++) {
        result.kinds[i] = kind_of(mysql_fetch_field_direct(rows, i));
        result.types[i] = type_of(mysql_fetch_field_direct(rows, i));
    }
    struct text *cell = result.cells = ARENA_NEW(arena, struct text, result.row_count * result.column_count);
    for (MYSQL_ROW row; (row = mysql_fetch_row(rows));) {
        const unsigned long *sizes = mysql_fetch_lengths(rows);
        for (size_t i = 0; i < result.column_count; i++, cell++) {
            if (row[i])
                *cell = arena_copy(arena, (struct text){row[i], sizes[i]});
        }
    }
    return result;
}

bool mysql_result_read(void *handle, GArray *results, struct arena *arena)
{
    MYSQL_RES *rows = mysql_store_result(handle);
    if (!rows && mysql_field_count(handle) > 0)
        return false;
    if (results) {
        struct mysql_result result = rows ? copy_rows(rows, arena) : (struct mysql_result){0};
        result.affected = mysql_affected_rows(handle);
        g_array_append_val(results, result);
    }
    mysql_free_result(rows);
    return true;
}

const char *mysql_result_variable(const struct mysql_result *variables, const char *name)
{
    for (size_t row = 0; row < variables->row_count; row++) {
        if (g_ascii_strcasecmp(mysql_result_string(variables, row, 0), name) == 0)
            return mysql_result_string(variables, row, 1);
    }
    return NULL;
}
