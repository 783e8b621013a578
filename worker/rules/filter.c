#include "worker/rules/filter.h"

#include <time.h>

#include "common/config/value.h"
#include "common/sql/bytes.h"
#include "common/sql/datetime.h"
#include "common/sql/name.h"
#include "worker/rules/java_number.h"

static const struct map_entry booleans[] = {{{"0", 1}, {"false", 5}}, {{"1", 1}, {"true", 4}}};

static const struct filter filters[] = {
    {FILTER_LOWER, "lower", .use = VALUE_USE_LETTERS},
    {FILTER_UPPER, "upper", .use = VALUE_USE_LETTERS},
    {FILTER_HEX, "hex", .use = VALUE_USE_BYTES},
    {FILTER_UUID, "uuid", .use = VALUE_USE_UUID},
    {FILTER_HASH, "md5", VALUE_USE_TEXT, .hash = G_CHECKSUM_MD5},
    {FILTER_HASH, "sha1", VALUE_USE_TEXT, .hash = G_CHECKSUM_SHA1},
    {FILTER_HASH, "sha256", VALUE_USE_TEXT, .hash = G_CHECKSUM_SHA256},
    {FILTER_HASH, "sha512", VALUE_USE_TEXT, .hash = G_CHECKSUM_SHA512},
    {FILTER_DATE, "date", VALUE_USE_DATE, .date_format = {"%F", 2}},
    {FILTER_BOOL, "bool", VALUE_USE_INTEGER, .entries = booleans, .entry_count = G_N_ELEMENTS(booleans)},
    {FILTER_MAP, "map", .use = VALUE_USE_TEXT},
    {FILTER_JAVA_NUMBER, "java_long", VALUE_USE_INTEGER, .java_number = &java_long},
    {FILTER_JAVA_NUMBER, "java_int", VALUE_USE_INTEGER, .java_number = &java_integer},
};

static const struct date_style date_styles[] = {
    {"LocalDateTime", "%FT%H:%M", "", VALUE_USE_FRACTION, .digit_step = 3, .omits_zero_seconds = true},
    {"Instant", "%FT%H:%M", "Z", VALUE_USE_INSTANT, .digit_step = 3},
    {"Timestamp", "%F %H:%M", "", VALUE_USE_FRACTION, .digit_step = 1, .least_digits = 1},
    {"python", "%F %H:%M", "", VALUE_USE_FRACTION, .digit_step = 6},
    {"isoformat", "%FT%H:%M", "", VALUE_USE_FRACTION, .digit_step = 6},
};

static const char date_letters[] = "YymdHMSfFTjGVUWuw%";

enum { NANOSECOND_DIGITS = 9, MICROSECOND_DIGITS = 6 };

char filter_read_date_field(struct text format, size_t *index, int *digits)
{
    const char *field = format.data + ++*index;
    size_t left = format.size - *index;
    *digits = MICROSECOND_DIGITS;
    if (left >= 2 && field[0] >= '1' && field[0] <= '9' && field[1] == 'f') {
        *digits = *field++ - '0';
        ++*index;
    }
    return (char)(left > 0 ? *field : '\0');
}

static bool read_date_format(struct text format, struct filter *filter, struct error *error)
{
    const char *names[G_N_ELEMENTS(date_styles) + 1] = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(date_styles); i++) {
        names[i] = date_styles[i].name;
        if (name_equal(format, text_from(names[i]))) {
            filter->date_style = &date_styles[i];
            filter->date_format = text_from(date_styles[i].format);
            filter->use = date_styles[i].use;
            return true;
        }
    }
    filter->date_format = format;
    for (size_t i = 0; i < format.size; i++) {
        if (format.data[i] != '%')
            continue;
        char letter = filter_read_date_field(format, &i, &(int){0});
        if (!letter || !strchr(date_letters, letter))
            return error_set(error,
                             "in the date format \"%.*s\", %% must be followed by one of %s, or by 1f to 9f",
                             TEXT_FORMAT(format), date_letters);
        if (letter == 'f')
            filter->use = VALUE_USE_FRACTION;
    }
    if (memchr(format.data, '%', format.size))
        return true;
    g_autofree char *word = g_strndup(format.data, MIN(format.size, 40));
    error_write(error, "the date format \"%s\" has no field, as in date:%%Y%%m%%d, and names no style", word);
    value_suggest(error, word, names, "the styles are");
    return false;
}

/* Takes what precedes the next `end` that has no backslash, and that too. After the last piece, `rest` has no
 * data. */
static struct text take_until(struct text *rest, char end)
{
    size_t size = 0;
    while (size < rest->size && rest->data[size] != end)
        size += rest->data[size] == '\\' && size + 1 < rest->size ? 2 : 1;
    struct text piece = {rest->data, size};
    *rest =
        size < rest->size ? (struct text){rest->data + size + 1, rest->size - size - 1} : (struct text){0};
    return text_trim(piece);
}

static bool unescape(struct text *text, struct arena *arena, struct error *error)
{
    char *start = arena_allocate(arena, text->size + 1);
    char *out = start;
    for (const char *at = text->data, *end = at + text->size; at < end; at++) {
        if (*at != '\\') {
            *out++ = *at;
        } else if (end - at > 1 && strchr(",=*\\", at[1])) {
            *out++ = *++at;
        } else if (end - at > 3 && at[1] == 'x' && g_ascii_isxdigit(at[2]) && g_ascii_isxdigit(at[3])) {
            *out++ = (char)(g_ascii_xdigit_value(at[2]) * 16 + g_ascii_xdigit_value(at[3]));
            at += 3;
        } else {
            return error_set(error,
                             "in a map, a backslash must be followed by one of , = * \\ or by x and two hex "
                             "digits");
        }
    }
    *text = (struct text){start, (size_t)(out - start)};
    return true;
}

/* A `value` without data finds the entry for every other value. */
static const struct map_entry *find_entry(const struct filter *filter, struct text value)
{
    for (const struct map_entry *entry = filter->entries; entry < filter->entries + filter->entry_count;
         entry++) {
        if (value.data && entry->value.data ? text_equal(entry->value, value)
                                            : entry->value.data == value.data)
            return entry;
    }
    return NULL;
}

static bool read_map(struct text rest, struct filter *filter, struct arena *arena, struct error *error)
{
    struct map_entry *entries = ARENA_NEW(arena, struct map_entry, rest.size / 2 + 1);
    filter->entries = entries;
    do {
        struct text written = take_until(&rest, ','), sides = written;
        struct map_entry entry = {.value = take_until(&sides, '=')};
        if (sides.data)
            entry.result = take_until(&sides, '=');
        if (!entry.result.data || sides.data)
            return error_set(error, "the map's entry \"%.*s\" needs exactly one =, as in map:1=yes,0=no",
                             TEXT_FORMAT(written));
        if (text_is(entry.value, "*"))
            entry.value = (struct text){0};
        if ((entry.value.data && !unescape(&entry.value, arena, error)) ||
            !unescape(&entry.result, arena, error))
            return false;
        if (find_entry(filter, entry.value))
            return error_set(error, "the map's entry \"%.*s\" repeats a value", TEXT_FORMAT(written));
        entries[filter->entry_count++] = entry;
    } while (rest.data);
    return true;
}

static bool find_filter(struct text name, struct filter *filter, struct error *error)
{
    const char *names[G_N_ELEMENTS(filters) + 1] = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(filters); i++) {
        names[i] = filters[i].name;
        if (name_equal(name, text_from(names[i]))) {
            *filter = filters[i];
            return true;
        }
    }
    g_autofree char *word = g_strndup(name.data, MIN(name.size, 40));
    error_write(error, "unknown filter \"%s\"", word);
    value_suggest(error, word, names, "the filters are");
    return false;
}

bool filter_parse(struct text source, struct filter *filter, struct arena *arena, struct error *error)
{
    if (!find_filter(take_until(&source, ':'), filter, error))
        return false;
    if (filter->kind == FILTER_MAP)
        return source.size > 0 ? read_map(source, filter, arena, error)
                               : error_set(error, "the filter map needs entries, as in map:1=yes,0=no");
    if (!source.data)
        return true;
    if (filter->kind == FILTER_DATE)
        return read_date_format(text_trim(source), filter, error);
    return error_set(error, "the filter %s takes no argument%s", filter->name,
                     filter->kind == FILTER_BOOL ? "; for other words, write map:1=yes,0=no" : "");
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

static struct text to_hash(GChecksumType type, struct text bytes, struct arena *arena)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(type);
    guint8 digest[64];
    gsize size = sizeof digest;
    g_checksum_update(checksum, (const guchar *)bytes.data, (gssize)bytes.size);
    g_checksum_get_digest(checksum, digest, &size);
    return bytes_to_hex((struct text){(const char *)digest, size}, arena);
}

static bool read_integer(struct text text, int64_t *number)
{
    char digits[256]; /* ZEROFILL pads to at most 255 */
    if (text.size >= sizeof digits || memchr(text.data, '\0', text.size))
        return false;
    *(char *)mempcpy(digits, text.data, text.size) = '\0';
    return g_ascii_string_to_signed(digits, 10, INT64_MIN, INT64_MAX, number, NULL);
}

/* As Connector/J reads a number. Below -1 it says false where other drivers say true. */
static bool to_bool(struct text *text, struct error *error)
{
    int64_t number;
    if (text->size == 1 && (unsigned char)text->data[0] <= 1) /* a BINARY(1) */
        number = (unsigned char)text->data[0];
    else if (name_equal(*text, TEXT("true")) || name_equal(*text, TEXT("false")))
        number = name_equal(*text, TEXT("true"));
    else if (!read_integer(*text, &number) || number < -1)
        return error_set(error, "the filter bool needs a whole number from -1 up; for other values, use map");
    *text = booleans[number != 0].result;
    return true;
}

static bool to_mapped(const struct filter *filter, struct text *text, struct error *error)
{
    const struct map_entry *entry = find_entry(filter, *text);
    if (!entry && !(entry = find_entry(filter, (struct text){0})))
        return error_set(error, "the map has no entry for the value; add one, or *=text for all others");
    *text = entry->result;
    return true;
}

static bool to_java_number(const struct filter *filter, struct text *text, struct arena *arena,
                           struct error *error)
{
    const struct java_number *type = filter->java_number;
    int64_t number;
    if (!read_integer(*text, &number) || number > type->most || number < -type->most - 1)
        return error_set(error, "the filter %s needs a whole number that fits a Java %s", filter->name,
                         type->class_name);
    *text = java_number_serialize(type, number, arena);
    return true;
}

enum { LONGEST_DATE_FIELD = 16 };

/* The nanoseconds that the last of so many digits stands for. */
static int fraction_unit(int digits)
{
    int nanoseconds = 1;
    for (; digits < NANOSECOND_DIGITS; digits++)
        nanoseconds *= 10;
    return nanoseconds;
}

static char *put_fraction(char *out, const struct datetime *datetime, int digits)
{
    return datetime_put_digits(out, datetime->nanosecond / fraction_unit(digits), digits);
}

static char *put_styled_seconds(char *out, const struct datetime *datetime, const struct date_style *style)
{
    int digits = style->least_digits;
    while (datetime->nanosecond % fraction_unit(digits) != 0)
        digits = MIN(digits + style->digit_step, NANOSECOND_DIGITS);
    if (digits > 0 || datetime->second > 0 || !style->omits_zero_seconds)
        out = datetime_put_digits(stpcpy(out, ":"), datetime->second, 2);
    if (digits > 0)
        out = put_fraction(stpcpy(out, "."), datetime, digits);
    return stpcpy(out, style->suffix);
}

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

static bool to_date(const struct filter *filter, struct text *text, struct arena *arena, struct error *error)
{
    struct text format = filter->date_format;
    struct datetime datetime;
    if (!datetime_parse(*text, &datetime))
        return error_set(error, "the filter date needs a DATE, DATETIME or TIMESTAMP");
    char *start = arena_allocate(arena, format.size * LONGEST_DATE_FIELD);
    char *out = start;
    for (size_t i = 0; i < format.size; i++) {
        if (format.data[i] != '%') {
            *out++ = format.data[i];
            continue;
        }
        int digits;
        char letter = filter_read_date_field(format, &i, &digits);
        out = letter == 'f' ? put_fraction(out, &datetime, digits) : put_date_field(out, letter, &datetime);
        if (!out)
            return error_set(error, "a zero date has no %%%c", letter);
    }
    if (filter->date_style)
        out = put_styled_seconds(out, &datetime, filter->date_style);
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
    case FILTER_HASH:
        *text = to_hash(filter->hash, *text, arena);
        break;
    case FILTER_UUID:
        return to_uuid(text, arena, error);
    case FILTER_DATE:
        return to_date(filter, text, arena, error);
    case FILTER_BOOL:
        return to_bool(text, error);
    case FILTER_MAP:
        return to_mapped(filter, text, error);
    case FILTER_JAVA_NUMBER:
        return to_java_number(filter, text, arena, error);
    }
    return true;
}
