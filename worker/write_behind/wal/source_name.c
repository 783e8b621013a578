#include "worker/write_behind/wal/source_name.h"

#include <glib.h>
#include <inttypes.h>
#include <string.h>

#define KAFKA_PREFIX "kafka:"
#define STREAM_PREFIX "stream:"

char *source_name_of_partition(const char *topic, int32_t partition)
{
    return g_strdup_printf(KAFKA_PREFIX "%s:%" PRId32, topic, partition);
}

char *source_name_of_stream(const char *key)
{
    return g_strconcat(STREAM_PREFIX, key, NULL);
}

char *source_name_topic(const char *name, int32_t *partition)
{
    const char *topic = name + strlen(KAFKA_PREFIX), *colon = strchr(topic, ':');
    *partition = (int32_t)g_ascii_strtoll(colon + 1, NULL, 10);
    return g_strndup(topic, (size_t)(colon - topic));
}

static bool parse_number(const char *text, uint64_t most, uint64_t *number)
{
    return g_ascii_string_to_unsigned(text, 10, 0, most, number, NULL);
}

static bool is_topic_and_partition(const char *text)
{
    const char *colon = strchr(text, ':');
    uint64_t partition = 0;
    return colon != NULL && colon != text && parse_number(colon + 1, INT32_MAX, &partition) &&
           (colon[1] != '0' || colon[2] == '\0');
}

enum source_kind source_name_kind(const char *name)
{
    if (strlen(name) > SOURCE_NAME_MAX)
        return SOURCE_INVALID;
    if (g_str_has_prefix(name, KAFKA_PREFIX))
        return is_topic_and_partition(name + strlen(KAFKA_PREFIX)) ? SOURCE_KAFKA : SOURCE_INVALID;
    return g_str_has_prefix(name, STREAM_PREFIX) && name[strlen(STREAM_PREFIX)] != '\0' ? SOURCE_STREAM
                                                                                        : SOURCE_INVALID;
}

struct position_text position_format(enum source_kind kind, const struct position *position)
{
    struct position_text out = {"none"};
    if (position->known && kind == SOURCE_STREAM)
        g_snprintf(out.text, sizeof out.text, "%" PRIu64 "-%" PRIu64, position->major, position->minor);
    else if (position->known)
        g_snprintf(out.text, sizeof out.text, "%" PRIu64, position->major);
    return out;
}

static bool parse_stream_id(const char *text, struct position *position)
{
    g_auto(GStrv) numbers = g_strsplit(text, "-", 2);
    return strlen(text) < POSITION_TEXT_SIZE && g_strv_length(numbers) == 2 &&
           parse_number(numbers[0], UINT64_MAX, &position->major) &&
           parse_number(numbers[1], UINT64_MAX, &position->minor);
}

bool position_parse(enum source_kind kind, const char *text, struct position *position)
{
    *position = (struct position){.known = true};
    return kind == SOURCE_STREAM ? parse_stream_id(text, position)
                                 : parse_number(text, INT64_MAX, &position->major);
}

static char *prepend_digits(char *end, uint64_t number)
{
    do {
        *--end = (char)('0' + number % 10);
        number /= 10;
    } while (number > 0);
    return end;
}

/* Called for every message, where printf would cost as much as decoding it does. */
struct text source_spell_message(enum source_kind kind, const struct source_message *message,
                                 char buffer[POSITION_TEXT_SIZE])
{
    char *end = buffer + POSITION_TEXT_SIZE;
    char *start = prepend_digits(end, kind == SOURCE_STREAM ? message->minor : message->major - 1);
    if (kind == SOURCE_STREAM) {
        *--start = '-';
        start = prepend_digits(start, message->major);
    }
    return (struct text){start, (size_t)(end - start)};
}
