#include "worker/changes/value_reading.h"

#include "common/sql/bytes.h"

/* Each decoder gives the bytes, or no `data` if the text is not in its encoding. */

static struct text from_base64_url(struct text text, struct arena *arena)
{
    text = arena_copy(arena, text);
    g_strdelimit(g_strdelimit((char *)text.data, "-", '+'), "_", '/');
    return bytes_from_base64(text, arena);
}

static struct text from_hex(struct text text, struct arena *arena)
{
    if (text_starts_with(text, TEXT("0x")))
        text = (struct text){text.data + 2, text.size - 2};
    return bytes_from_hex(text, arena);
}

/* Canal writes each byte as the code point of that number. */
static struct text from_code_points(struct text text, struct arena *arena)
{
    char *out = arena_allocate(arena, text.size + 1);
    size_t size = 0;
    for (const char *at = text.data; at < text.data + text.size; at = g_utf8_next_char(at)) {
        gunichar code_point = g_utf8_get_char(at);
        if (code_point > 0xFF)
            return (struct text){0};
        out[size++] = (char)code_point;
    }
    return (struct text){out, size};
}

/* Huawei DRS prints a Java array: "[1, -1, 16]". */
static struct text from_byte_list(struct text text, struct json_parser *json, struct arena *arena)
{
    struct error unread;
    const struct datum *list = text_starts_with(text, TEXT("[")) ? json_parse(json, text, &unread) : NULL;
    if (!list)
        return (struct text){0};
    char *out = arena_allocate(arena, list->count + 1);
    size_t size = 0;
    DATUM_FOR_EACH (item, list) {
        int64_t byte;
        if (!json_integer(item, &byte) || byte < INT8_MIN || byte > UINT8_MAX)
            return (struct text){0};
        out[size++] = (char)byte;
    }
    return (struct text){out, size};
}

enum { MOST_ENCODINGS = 4 };

/* Fills in the bytes under each encoding that the producer may have used. */
static void decode(const struct reading *reading, struct text decoded[MOST_ENCODINGS])
{
    const struct value_source *source = reading->source;
    struct arena *arena = source->arena;
    struct text text = reading->node->text;
    enum feed_binary mode = source->feed->binary_handling;
    bool is_canal = source->dialect == DIALECT_CANAL;
    if (source->dialect == DIALECT_BINLOG)
        decoded[0] = text;
    else if (mode == FEED_BINARY_HEX)
        decoded[0] = from_hex(text, arena);
    else if (mode == FEED_BINARY_BASE64_URL)
        decoded[0] = from_base64_url(text, arena);
    else if (mode == FEED_BINARY_BASE64 || !is_canal)
        decoded[0] = bytes_from_base64(text, arena);
    else
        decoded[0] = from_code_points(text, arena);

    /* Without a type or a filter to say that it is binary, it is most likely text that looks like hex. */
    if (mode != FEED_BINARY_AUTOMATIC ||
        (reading->is_trial && (reading->use == VALUE_USE_TEXT || reading->use == VALUE_USE_LETTERS)))
        return;
    if (is_canal && !source->is_dialect_sure) {
        decoded[1] = bytes_from_base64(text, arena);
        decoded[2] = from_hex(text, arena);
        decoded[3] = from_byte_list(text, source->json, arena);
    } else if (source->dialect == DIALECT_DEBEZIUM && reading->type->sent_as != COLUMN_BINARY) {
        decoded[1] = from_base64_url(text, arena);
        decoded[2] = from_hex(text, arena);
    }
}

static void give_padded(const struct reading *reading, struct text bytes, size_t length)
{
    char *padded = arena_allocate_zeroed(reading->source->arena, length, 1);
    memcpy(padded, bytes.data, bytes.size);
    reading_give(reading, (struct text){padded, length});
}

/* A BINARY of unknown length most likely holds a UUID or a hash. */
static void give_likely_length(const struct reading *reading, struct text bytes)
{
    enum { MOST_LIKELY_ZEROS = 3 };
    static const size_t lengths[] = {16, 20, 32, 64};
    size_t i = 0;
    while (i < G_N_ELEMENTS(lengths) && lengths[i] < bytes.size)
        i++;
    if (i < G_N_ELEMENTS(lengths) && lengths[i] > bytes.size &&
        (reading->use == VALUE_USE_BYTES || lengths[i] - bytes.size <= MOST_LIKELY_ZEROS))
        give_padded(reading, bytes, lengths[i]);
}

/* The binlog drops a BINARY's trailing zero bytes, and only Debezium puts them back. */
static bool give_bytes(const struct reading *reading, struct text bytes)
{
    /* Bytes whose case is changed are text in a VARBINARY. */
    if (reading->is_trial && reading->use == VALUE_USE_LETTERS)
        return g_utf8_validate_len(bytes.data, bytes.size, NULL) && reading_give(reading, bytes);
    int length = reading->type->padded_to;
    if (length > 0) {
        if (bytes.size <= (size_t)length)
            give_padded(reading, bytes, (size_t)length);
        return bytes.size <= (size_t)length;
    }
    reading_give(reading, bytes);
    bool may_lack_zeros = length < 0 && reading->source->dialect != DIALECT_DEBEZIUM;
    if (may_lack_zeros)
        give_likely_length(reading, bytes);
    if (may_lack_zeros && !reading->is_trial)
        reading_mark_doubtful(reading, "its trailing zero bytes may be missing; " STATE_THE_TYPE);
    return true;
}

bool reading_as_binary(const struct reading *reading)
{
    if (!datum_is(reading->node, DATUM_STRING))
        return reading_refuse(reading, "binary data");
    struct text decoded[MOST_ENCODINGS] = {0};
    decode(reading, decoded);
    bool is_encoded = false, fits = false;
    for (size_t i = 0; i < MOST_ENCODINGS; i++) {
        is_encoded |= decoded[i].data != NULL;
        fits |= decoded[i].data && give_bytes(reading, decoded[i]);
    }
    return fits || error_set(reading->error,
                             "the value %s; check the column's type, and `binary_handling` and `producer` "
                             "under `topics`",
                             is_encoded ? "has too many bytes for its BINARY type"
                                        : "is not binary data in the producer's encoding");
}
