#include "worker/rules/filter.h"

#include <time.h>

#include "common/config/value.h"
#include "common/sql/bytes.h"
#include "common/sql/datetime.h"
#include "common/sql/name.h"

static const char *const filter_names[] = {"lower", "upper", "hex", "uuid", "md5", "date", NULL};
static const char date_letters[] = "YymdHMSFTjGVUWuw%";

static bool check_date_format(struct text format, struct error *error)
{
    for (size_t i = 0; i < format.size; i++) {
        if (format.data[i] == '%' && (++i == format.size || !strchr(date_letters, format.data[i])))
            return error_set(error, "in the date format \"%.*s\", %% must be followed by one of %s",
                             TEXT_FORMAT(format), date_letters);
    }
    return memchr(format.data, '%', format.size) ||
           error_set(error, "the date format \"%.*s\" has no field; write it like date:%%Y%%m%%d",
                     TEXT_FORMAT(format));
}

bool filter_parse(struct text source, struct filter *filter, struct error *error)
{
    const char *colon = memchr(source.data, ':', source.size);
    struct text name =
        text_trim((struct text){source.data, colon ? (size_t)(colon - source.data) : source.size});
    size_t index = 0;
    while (filter_names[index] && !name_equal(name, text_from(filter_names[index])))
        index++;
    if (!filter_names[index]) {
        g_autofree char *word = g_strndup(name.data, MIN(name.size, 40));
        error_write(error, "unknown filter \"%s\"", word);
        value_suggest(error, word, filter_names, "the filters are");
        return false;
    }
    *filter = (struct filter){(enum filter_kind)index, TEXT("%F")};
    if (!colon)
        return true;
    if (filter->kind != FILTER_DATE)
        return error_set(error, "the filter %s takes no argument", filter_names[index]);
    filter->date_format =
        text_trim((struct text){colon + 1, (size_t)(source.data + source.size - colon - 1)});
    return check_date_format(filter->date_format, error);
}

/* Bytes that aren't UTF-8 text have only their ASCII letters changed. */
static struct text change_case(struct text text, bool to_upper, struct arena *arena)
{
    char *changed = arena_allocate(arena, text.size);
    char first = to_upper ? 'a' : 'A';
    bool is_ascii = true;
    for (size_t i = 0; i < text.size; i++) {
        char character = text.data[i];
        changed[i] = character >= first && character < first + 26 ? (char)(character ^ ' ') : character;
        is_ascii &= !(character & 0x80);
    }
    if (is_ascii || !g_utf8_validate_len(text.data, text.size, NULL))
        return (struct text){changed, text.size};
    g_autofree char *unicode = (to_upper ? g_utf8_strup : g_utf8_strdown)(text.data, (gssize)text.size);
    return arena_copy(arena, text_from(unicode));
}

static bool to_uuid(struct text *text, struct arena *arena, struct error *error)
{
    struct text digits = text->size == 16 ? bytes_to_hex(*text, arena) : *text;
    char *uuid = arena_allocate(arena, 36);
    bool is_valid = digits.size == 32 || digits.size == 36;
    for (size_t in = 0, out = 0; is_valid && out < 36; out++) {
        if (out == 8 || out == 13 || out == 18 || out == 23) {
            uuid[out] = '-';
            is_valid = digits.size == 32 || digits.data[in++] == '-';
        } else {
            uuid[out] = g_ascii_tolower(digits.data[in++]);
            is_valid = g_ascii_isxdigit(uuid[out]);
        }
    }
    *text = (struct text){uuid, 36};
    return is_valid || error_set(error, "the filter uuid needs 16 bytes or a UUID's text");
}

static struct text to_md5(struct text bytes, struct arena *arena)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_MD5);
    guint8 digest[16];
    g_checksum_update(checksum, (const guchar *)bytes.data, (gssize)bytes.size);
    g_checksum_get_digest(checksum, digest, &(gsize){sizeof digest});
    return bytes_to_hex((struct text){(const char *)digest, sizeof digest}, arena);
}

enum { LONGEST_DATE_FIELD = 16 };

/* Returns the end, or NULL for a field that a zero date doesn't have. */
static char *put_date_field(char *out, char letter, const struct datetime *datetime)
{
    static const char pairs[] = "ymdHMS";
    const int pair_values[] = {datetime->year % 100, datetime->month,  datetime->day,
                               datetime->hour,       datetime->minute, datetime->second};
    const char *pair = strchr(pairs, letter);
    if (pair)
        return datetime_put_digits(out, pair_values[pair - pairs], 2);
    if (letter == 'Y')
        return datetime_put_digits(out, datetime->year, 4);
    if (letter == 'F')
        return datetime_put_date(out, datetime);
    if (letter == 'T')
        return datetime_put_time(out, datetime, 0);
    struct tm fields;
    if ((letter != '%' && !datetime_is_real_date(datetime)) ||
        !gmtime_r(&(time_t){datetime_seconds(datetime)}, &fields))
        return NULL;
    return out + strftime(out, LONGEST_DATE_FIELD, (const char[]){'%', letter, '\0'}, &fields);
}

static bool to_date(struct text format, struct text *text, struct arena *arena, struct error *error)
{
    struct datetime datetime;
    if (!datetime_parse(*text, &datetime))
        return error_set(error, "the filter date needs a DATE, DATETIME or TIMESTAMP");
    char *start = arena_allocate(arena, format.size * LONGEST_DATE_FIELD);
    char *out = start;
    for (size_t i = 0; i < format.size; i++) {
        if (format.data[i] != '%')
            *out++ = format.data[i];
        else if (!(out = put_date_field(out, format.data[++i], &datetime)))
            return error_set(error, "a zero date has no %%%c", format.data[i]);
    }
    *text = (struct text){start, (size_t)(out - start)};
    return true;
}

bool filter_apply(const struct filter *filter, struct text *text, struct arena *arena, struct error *error)
{
    switch (filter->kind) {
    case FILTER_LOWER:
    case FILTER_UPPER:
        *text = change_case(*text, filter->kind == FILTER_UPPER, arena);
        break;
    case FILTER_HEX:
        *text = bytes_to_hex(*text, arena);
        break;
    case FILTER_MD5:
        *text = to_md5(*text, arena);
        break;
    case FILTER_UUID:
        return to_uuid(text, arena, error);
    case FILTER_DATE:
        return to_date(filter->date_format, text, arena, error);
    }
    return true;
}
