#include "common/mysql/sql.h"

#include <inttypes.h>

#include "common/sql/bytes.h"

/* Makes room for `most` more bytes and returns where they go; end_writing gives back what wasn't used. */
static char *start_writing(GString *sql, size_t most)
{
    size_t start = sql->len;
    return g_string_set_size(sql, start + most)->str + start;
}

static void end_writing(GString *sql, const char *end)
{
    g_string_truncate(sql, (size_t)(end - sql->str));
}

void sql_append_name(GString *sql, const char *name)
{
    char *out = start_writing(sql, 2 * strlen(name) + 2);
    *out++ = '`';
    for (; *name; name++) {
        if (*name == '`')
            *out++ = '`';
        *out++ = *name;
    }
    *out++ = '`';
    end_writing(sql, out);
}

/* A quote is doubled, not escaped, so that the string ends in the same place under any sql_mode. */
void sql_append_text(GString *sql, struct text text)
{
    char *out = start_writing(sql, 2 * text.size + 2);
    *out++ = '\'';
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        if (byte == '\'' || byte == '\\') {
            *out++ = byte;
        } else if (byte == '\0') {
            *out++ = '\\';
            byte = '0';
        }
        *out++ = byte;
    }
    *out++ = '\'';
    end_writing(sql, out);
}

void sql_append_bytes(GString *sql, struct text bytes)
{
    char *out = start_writing(sql, 2 * bytes.size + 3);
    *out++ = 'X';
    *out++ = '\'';
    out = bytes_put_hex(out, bytes);
    *out++ = '\'';
    end_writing(sql, out);
}

void sql_append_list(GString *sql, const char *format, va_list arguments)
{
    for (const char *mark; (mark = strchr(format, '%')); format = mark + 2) {
        g_string_append_len(sql, format, mark - format);
        switch (mark[1]) {
        case 'n':
            sql_append_name(sql, va_arg(arguments, const char *));
            break;
        case 't':
            sql_append_text(sql, text_from(va_arg(arguments, const char *)));
            break;
        case 's':
            g_string_append(sql, va_arg(arguments, const char *));
            break;
        case 'b':
            sql_append_bytes(sql, va_arg(arguments, struct text));
            break;
        case 'd':
            g_string_append_printf(sql, "%" PRId64, va_arg(arguments, int64_t));
            break;
        default:
            g_assert(mark[1] == '%');
            g_string_append_c(sql, '%');
        }
    }
    g_string_append(sql, format);
}

void sql_append(GString *sql, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    sql_append_list(sql, format, arguments);
    va_end(arguments);
}

static bool is_plain_number(struct text text)
{
    size_t digits = 0, points = 0;
    for (size_t i = text.size > 0 && text.data[0] == '-'; i < text.size; i++) {
        if (g_ascii_isdigit(text.data[i]))
            digits++;
        else if (text.data[i] != '.' || points++ > 0)
            return false;
    }
    return digits > 0;
}

/* A number in quotes may be compared as a double, which confuses ids above 2^53. */
void sql_append_value(GString *sql, enum sql_literal form, struct text value)
{
    if (!value.data)
        g_string_append(sql, "NULL");
    else if (form == SQL_LITERAL_NUMBER && is_plain_number(value))
        g_string_append_len(sql, value.data, (gssize)value.size);
    else if (form == SQL_LITERAL_BYTES || !g_utf8_validate_len(value.data, value.size, NULL))
        sql_append_bytes(sql, value);
    else
        sql_append_text(sql, value);
}
