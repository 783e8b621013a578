#pragma once

#include <glib.h>

#include "common/text.h"

/* Quoting for the sessions of connection.h, which are utf8mb4 with backslash escapes. */

/* `name`. It must be UTF-8 with no NUL. */
void sql_append_name(GString *sql, const char *name);
/* A character string. It must be UTF-8. */
void sql_append_text(GString *sql, struct text text);
/* A binary string, from any bytes. */
void sql_append_bytes(GString *sql, struct text bytes);

/* A column's value, as the server spells it; NULL if it has no data. One that isn't of that form is quoted.
 */
enum sql_literal { SQL_LITERAL_NUMBER, SQL_LITERAL_TEXT, SQL_LITERAL_BYTES };
void sql_append_value(GString *sql, enum sql_literal form, struct text value);

/* Appends `format` with %n replaced by a quoted name, %t by a quoted character string and %s by SQL as it
 * stands, each from a C string; %b by a binary string, from a struct text; %d by an int64_t; %% by %. */
void sql_append(GString *sql, const char *format, ...);
void sql_append_list(GString *sql, const char *format, va_list arguments);

static inline struct text sql_text(const GString *sql)
{
    return (struct text){sql->str, sql->len};
}
