#include "worker/changes/value_reading.h"

#include "common/binlog/cell.h"

bool reading_give(const struct reading *reading, struct text lasting_text)
{
    struct value *value = reading->value;
    for (size_t i = 0; i < value->count; i++) {
        if (text_equal(value->readings[i], lasting_text))
            return true;
    }
    g_assert(value->count < VALUE_MOST_READINGS);
    value->readings[value->count++] = lasting_text;
    return true;
}

bool reading_give_copy(const struct reading *reading, struct text text)
{
    return reading_give(reading, arena_copy(reading->source->arena, text));
}

/* Values stay out of errors, which reach the log: a row may hold anything. */
bool reading_refuse(const struct reading *reading, const char *expected)
{
    return error_set(reading->error, "the value, %s, is not %s; check the column's type",
                     json_kind_name(reading->node->kind), expected);
}

void reading_mark_likely(const struct reading *reading)
{
    reading->value->certainty = MAX(reading->value->certainty, VALUE_LIKELY);
}

void reading_mark_doubtful(const struct reading *reading, const char *doubt)
{
    reading->value->certainty = VALUE_DOUBTFUL;
    reading->value->doubt = doubt;
}

bool text_is_digits(struct text text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
    }
    return text.size > 0;
}

bool text_is_integer(struct text text)
{
    size_t sign = text_starts_with(text, TEXT("-"));
    return text_is_digits((struct text){text.data + sign, text.size - sign});
}

bool value_source_drops_zeros(const struct value_source *source)
{
    return source->dialect == DIALECT_FLINK ||
           (source->dialect == DIALECT_DEBEZIUM && !source->is_dialect_sure);
}

bool value_source_packs_decimals(const struct value_source *source)
{
    enum feed_decimal mode = source->feed->decimal_handling;
    return mode == FEED_DECIMAL_PRECISE ||
           (mode == FEED_DECIMAL_AUTOMATIC && source->dialect == DIALECT_DEBEZIUM);
}

/* Under most values of binary.handling.mode, and from TiCDC, the schema calls a binary column a string. */
static bool may_be_binary(const struct reading *reading)
{
    enum { SHORTEST_UUID_TEXT = 32 };
    enum feed_binary mode = reading->source->feed->binary_handling;
    if (reading->type->is_declared || mode == FEED_BINARY_BYTES)
        return false;
    return reading->use == VALUE_USE_BYTES ||
           ((reading->use == VALUE_USE_TEXT || reading->use == VALUE_USE_LETTERS) &&
            mode != FEED_BINARY_AUTOMATIC) ||
           (reading->use == VALUE_USE_UUID && reading->node->text.size < SHORTEST_UUID_TEXT);
}

static bool read_text(const struct reading *reading)
{
    const struct datum *node = reading->node;
    if (reading->source->dialect == DIALECT_CANAL &&
        memmem(node->text.data, node->text.size, "\xEF\xBF\xBD", 3))
        reading_mark_doubtful(reading, "it holds U+FFFD, which Canal writes for a character that is not in "
                                       "its canal.instance.connectionCharset");
    /* Maxwell embeds MariaDB's JSON, which is a LONGTEXT, as it stands. */
    if (node->kind != DATUM_STRING && node->kind != DATUM_NUMBER &&
        reading->source->dialect != DIALECT_MAXWELL)
        return reading_refuse(reading, "text");
    reading_give(reading, node->text);
    if (may_be_binary(reading))
        reading_try_binary(reading);
    return true;
}

static void append_label(char *list, size_t *size, bool is_first, struct text label)
{
    if (!is_first)
        list[(*size)++] = ',';
    memcpy(list + *size, label.data, label.size);
    *size += label.size;
}

static bool read_label_array(const struct reading *reading)
{
    char *list = arena_allocate(reading->source->arena, reading->node->text.size);
    size_t size = 0;
    DATUM_FOR_EACH (label, reading->node) {
        if (label->kind != DATUM_STRING)
            return reading_refuse(reading, "a SET");
        append_label(list, &size, label == datum_first(reading->node), label->text);
    }
    return reading_give(reading, (struct text){list, size});
}

static bool read_label_mask(const struct reading *reading, uint64_t mask)
{
    const struct column_type *type = reading->type;
    size_t count = MIN(type->label_count, 64);
    if (count < 64 && mask >> count)
        return reading_refuse(reading, "a choice among the SET's labels");
    size_t room = count;
    for (size_t i = 0; i < count; i++)
        room += type->labels[i].size;
    char *list = arena_allocate(reading->source->arena, room);
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        if (mask >> i & 1)
            append_label(list, &size, size == 0, type->labels[i]);
    }
    return reading_give(reading, (struct text){list, size});
}

/* Canal sends an ENUM's position, and a SET's bit mask, which is negative when it holds the 64th label. */
static bool read_label_number(const struct reading *reading)
{
    const struct column_type *type = reading->type;
    struct datum number = {.kind = DATUM_NUMBER, .text = reading->node->text};
    if (type->label_count == 0)
        return error_set(reading->error,
                         "it is sent as a number, and its labels are unknown; " STATE_THE_TYPE);
    int64_t position;
    uint64_t mask = g_ascii_strtoull(arena_copy(reading->source->arena, number.text).data, NULL, 10);
    if (type->kind == COLUMN_SET)
        return read_label_mask(reading, mask);
    if (!json_integer(&number, &position) || position < 0 || (size_t)position > type->label_count)
        return reading_refuse(reading, "the position of one of the ENUM's labels");
    return reading_give(reading, position == 0 ? TEXT("") : type->labels[position - 1]);
}

static bool is_label(const struct column_type *type, struct text text)
{
    for (size_t i = 0; i < type->label_count; i++) {
        if (text_equal(type->labels[i], text))
            return true;
    }
    return false;
}

bool reading_as_labels(const struct reading *reading)
{
    const struct datum *node = reading->node;
    if (node->kind == DATUM_ARRAY && reading->type->kind == COLUMN_SET)
        return read_label_array(reading);
    if (node->kind == DATUM_NUMBER)
        return read_label_number(reading);
    if (node->kind != DATUM_STRING)
        return reading_refuse(reading, "a label");
    if (!text_is_integer(node->text))
        return reading_give(reading, node->text);
    bool is_a_label = is_label(reading->type, node->text);
    if (reading->source->dialect != DIALECT_CANAL) {
        /* Either the type is older than the label, or it is a position in an envelope that has lost its
         * marks. */
        if (!is_a_label)
            read_label_number(reading);
        return reading_give(reading, node->text);
    }
    bool is_number = read_label_number(reading);
    /* Others send the label in Canal's envelope. */
    return is_a_label && !reading->source->is_dialect_sure ? reading_give(reading, node->text) : is_number;
}

static bool refuse_spatial(const struct reading *reading)
{
    return error_set(reading->error, "spatial and vector values cannot be part of a key");
}

static bool is_placeholder(const struct datum *node)
{
    return text_equal(node->text, TEXT("__debezium_unavailable_value")) ||
           text_equal(node->text, TEXT("X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="));
}

static bool decode_packed(const struct value_source *source, enum value_use use, const struct datum *node,
                          struct value *value, struct error *error)
{
    const struct stored_column *column = &source->stored_columns[node->count];
    const struct column_type *type = &source->stored_types[node->count];
    struct datum plain;
    if (type->kind == COLUMN_UNKNOWN)
        return error_set(error, "its type, %s, is unknown to this release", column->declaration);
    if (!cell_unpack(column, node->text, &plain, source->arena, error) ||
        !value_decode(source, type, use, &plain, value, error))
        return false;
    return !column->may_have_wrong_labels || type->label_count == 0 ||
           !memchr(value->readings[0].data, '?', value->readings[0].size) ||
           error_set(
               error,
               "a question mark in a label may stand for another character; set binlog_row_metadata=FULL");
}

bool value_decode(const struct value_source *source, const struct column_type *type, enum value_use use,
                  const struct datum *node, struct value *value, struct error *error)
{
    static bool (*const readers[])(const struct reading *) = {
        [COLUMN_UNKNOWN] = reading_as_untyped,
        [COLUMN_INTEGER] = reading_as_integer,
        [COLUMN_DECIMAL] = reading_as_decimal,
        [COLUMN_FLOAT] = reading_as_float,
        [COLUMN_DOUBLE] = reading_as_float,
        [COLUMN_BIT] = reading_as_bit,
        [COLUMN_YEAR] = reading_as_year,
        [COLUMN_DATE] = reading_as_date,
        [COLUMN_DATETIME] = reading_as_date_and_time,
        [COLUMN_TIMESTAMP] = reading_as_date_and_time,
        [COLUMN_TIME] = reading_as_time,
        [COLUMN_TEXT] = read_text,
        [COLUMN_BINARY] = reading_as_binary,
        [COLUMN_ENUM] = reading_as_labels,
        [COLUMN_SET] = reading_as_labels,
        [COLUMN_JSON] = reading_as_json,
        [COLUMN_SPATIAL] = refuse_spatial,
    };
    value->count = 0;
    value->certainty = VALUE_CERTAIN;
    value->doubt = NULL;
    if (node->kind == DATUM_NULL)
        return true;
    if (node->kind == DATUM_PACKED)
        return decode_packed(source, use, node, value, error);
    if (source->dialect == DIALECT_DEBEZIUM && is_placeholder(node))
        return error_set(error, "Debezium did not get its value; set binlog_row_image=FULL");
    if (!readers[type->kind](&(struct reading){source, type, use, node, value, error, .is_trial = false}))
        return false;
    if (value->count > 1)
        value->certainty = MAX(value->certainty, VALUE_AMBIGUOUS);
    return true;
}
