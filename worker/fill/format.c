#include "worker/fill/format.h"

#include <glib.h>

static const char *const names[FORMATS] = {
    [FORMAT_TEXT] = "plain text",
    [FORMAT_JSON_OBJECT] = "JSON objects",
    [FORMAT_JSON_ARRAY] = "JSON arrays",
    [FORMAT_JSON_STRING] = "quoted JSON strings",
    [FORMAT_TYPED_JSON] = "JSON with class names",
    [FORMAT_PHP] = "PHP-serialised values",
    [FORMAT_BASE64] = "serialised or compressed values in Base64",
    [FORMAT_JAVA] = "Java-serialised values",
    [FORMAT_PICKLE] = "Python pickles",
    [FORMAT_COMPRESSED] = "compressed values",
    [FORMAT_BINARY] = "binary values",
    [FORMAT_OTHER_TYPE] = "another Redis type than string",
};

static const struct {
    const char *start;
    enum value_format format;
} signatures[] = {
    {"\xac\xed", FORMAT_JAVA},
    {"\x1f\x8b\x08", FORMAT_COMPRESSED},     /* gzip */
    {"\x78\x9c", FORMAT_COMPRESSED},         /* zlib, at its default level */
    {"\x28\xb5\x2f\xfd", FORMAT_COMPRESSED}, /* zstd */
    {"\x04\x22\x4d\x18", FORMAT_COMPRESSED}, /* LZ4 */
    {"\xfd\x37zXZ", FORMAT_COMPRESSED},
    {"rO0AB", FORMAT_BASE64}, /* Java */
    {"H4sIA", FORMAT_BASE64}, /* gzip */
    {"gASV", FORMAT_BASE64},  /* pickle, protocols 4 and 5 */
    {"gAWV", FORMAT_BASE64},
    {"[\"java.", FORMAT_TYPED_JSON},
};

static bool is_text(struct text value)
{
    for (size_t i = 0; i < value.size; i++) {
        if (g_ascii_iscntrl(value.data[i]) && !g_ascii_isspace(value.data[i]))
            return false;
    }
    return g_utf8_validate_len(value.data, value.size, NULL);
}

/* As Jackson, Fastjson and Json.NET write them. */
static bool names_a_class(struct text json)
{
    static const char *const members[] = {"\"@class\"", "\"@type\"", "\"$type\""};
    for (size_t i = 0; i < G_N_ELEMENTS(members); i++) {
        if (memmem(json.data, json.size, members[i], strlen(members[i])))
            return true;
    }
    return false;
}

enum value_format format_of(struct text value)
{
    for (size_t i = 0; i < G_N_ELEMENTS(signatures); i++) {
        if (text_starts_with(value, text_from(signatures[i].start)))
            return signatures[i].format;
    }
    while (value.size > 0 && g_ascii_isspace(value.data[value.size - 1]))
        value.size--;
    if (value.size < 2)
        return value.size == 0 || is_text(value) ? FORMAT_TEXT : FORMAT_BINARY;
    char first = value.data[0], second = value.data[1], last = value.data[value.size - 1];
    if (first == '\x80' && second >= 2 && second <= 5 && last == '.')
        return FORMAT_PICKLE;
    if (first && strchr("aOCsidb", first) && second == ':' && (last == ';' || last == '}') &&
        (g_ascii_isdigit(value.data[2]) || value.data[2] == '-'))
        return FORMAT_PHP;
    if (!is_text(value))
        return FORMAT_BINARY;
    if (first == '{' && last == '}')
        return names_a_class(value) ? FORMAT_TYPED_JSON : FORMAT_JSON_OBJECT;
    if (first == '[' && last == ']')
        return names_a_class(value) ? FORMAT_TYPED_JSON : FORMAT_JSON_ARRAY;
    return first == '"' && last == '"' ? FORMAT_JSON_STRING : FORMAT_TEXT;
}

static bool is_plain_json(enum value_format format)
{
    return format == FORMAT_JSON_OBJECT || format == FORMAT_JSON_ARRAY || format == FORMAT_JSON_STRING;
}

bool format_is_foreign(enum value_format cached, format_set given, bool has_row)
{
    return cached != FORMAT_TEXT && !(given >> cached & 1) && (has_row || !is_plain_json(cached));
}

int64_t format_tally_foreign(const struct format_tally *tally)
{
    int64_t count = 0;
    for (int format = 0; format < FORMATS; format++)
        count += tally->foreign[format];
    return count;
}

bool format_tally_check(const struct format_tally *tally, format_set given, struct error *error)
{
    bool are_most_foreign = format_tally_foreign(tally) > tally->comparable;
    int shown = FORMAT_TEXT;
    for (int format = 0; format < FORMATS; format++) {
        bool is_evidence = are_most_foreign || !(is_plain_json(format) || format == FORMAT_OTHER_TYPE);
        if (is_evidence && tally->foreign[format] > tally->foreign[shown])
            shown = format;
    }
    return shown == FORMAT_TEXT || error_set(error, "its keys hold %s, but its query gives %s", names[shown],
                                             given ? names[g_bit_nth_lsf(given, -1)] : "something else");
}
