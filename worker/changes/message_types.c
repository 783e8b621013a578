#include "worker/changes/message_types.h"

#include <glib.h>

enum { CACHE_MOST_BYTES = 32 * 1024 * 1024 };

struct message_types_cache {
    struct json_parser *json;
    GHashTable *by_source; /* its keys are the first member of a struct message_types */
    const struct message_types *last;
    uint64_t serial;
    struct arena arena;
};

struct connect_type {
    const char *name;
    enum column_kind kind;
    int bits;
    int64_t ticks_per_second;
};

/* A field's `name`, or else its `type`. */
static const struct connect_type connect_types[] = {
    {"org.apache.kafka.connect.data.Decimal", COLUMN_DECIMAL, 0, 0},
    {"org.apache.kafka.connect.data.Date", COLUMN_DATE, 0, 0},
    {"org.apache.kafka.connect.data.Time", COLUMN_TIME, 0, MILLIS},
    {"org.apache.kafka.connect.data.Timestamp", COLUMN_DATETIME, 0, MILLIS},
    {"io.debezium.time.Date", COLUMN_DATE, 0, 0},
    {"io.debezium.time.IsoDate", COLUMN_DATE, 0, 0},
    {"io.debezium.time.Time", COLUMN_TIME, 0, MILLIS},
    {"io.debezium.time.MicroTime", COLUMN_TIME, 0, MICROS},
    {"io.debezium.time.NanoTime", COLUMN_TIME, 0, NANOS},
    {"io.debezium.time.IsoTime", COLUMN_TIME, 0, 0},
    {"io.debezium.time.Timestamp", COLUMN_DATETIME, 0, MILLIS},
    {"io.debezium.time.MicroTimestamp", COLUMN_DATETIME, 0, MICROS},
    {"io.debezium.time.NanoTimestamp", COLUMN_DATETIME, 0, NANOS},
    {"io.debezium.time.IsoTimestamp", COLUMN_DATETIME, 0, 0},
    {"io.debezium.time.ZonedTimestamp", COLUMN_TIMESTAMP, 0, 0},
    {"io.debezium.time.Year", COLUMN_YEAR, 0, 0},
    {"io.debezium.data.Bits", COLUMN_BIT, 64, 0},
    {"io.debezium.data.Enum", COLUMN_ENUM, 0, 0},
    {"io.debezium.data.EnumSet", COLUMN_SET, 0, 0},
    {"io.debezium.data.Json", COLUMN_JSON, 0, 0},
    {"io.debezium.data.geometry.Point", COLUMN_SPATIAL, 0, 0},
    {"io.debezium.data.geometry.Geometry", COLUMN_SPATIAL, 0, 0},
    {"boolean", COLUMN_INTEGER, 8, 0},
    {"int8", COLUMN_INTEGER, 8, 0},
    {"int16", COLUMN_INTEGER, 16, 0},
    {"int32", COLUMN_INTEGER, 32, 0},
    {"int64", COLUMN_INTEGER, 64, 0},
    {"float", COLUMN_FLOAT, 0, 0},
    {"float32", COLUMN_FLOAT, 0, 0},
    {"double", COLUMN_DOUBLE, 0, 0},
    {"float64", COLUMN_DOUBLE, 0, 0},
    {"string", COLUMN_TEXT, 0, 0},
    {"bytes", COLUMN_BINARY, 0, 0},
};

static const struct connect_type *find_connect_type(struct text name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(connect_types); i++) {
        if (text_is(name, connect_types[i].name))
            return &connect_types[i];
    }
    return NULL;
}

/* Parameters are strings. One that is absent or beyond any MySQL type gives `fallback`. */
static int read_parameter(const struct datum *field, const char *name, int fallback)
{
    const struct datum *parameter = datum_member(datum_member(field, "parameters"), name);
    int64_t value;
    bool is_usable = parameter && parameter->text.size > 0 && parameter->text.size <= 2 &&
                     parameter->text.data[0] != '-' &&
                     json_integer(&(struct datum){.kind = DATUM_NUMBER, .text = parameter->text}, &value);
    return is_usable ? (int)value : fallback;
}

static struct column_type read_connect_field(const struct datum *field)
{
    const struct connect_type *known = find_connect_type(datum_string(datum_member(field, "name")));
    if (!known)
        known = find_connect_type(datum_string(datum_member(field, "type")));
    if (!known)
        return (struct column_type){0};
    struct column_type type = {
        .kind = known->kind,
        .bits = known->bits,
        .is_unsigned = known->kind == COLUMN_BIT,
        .scale = SCALE_UNSTATED,
        .ticks_per_second = known->ticks_per_second,
    };
    if (type.kind == COLUMN_DECIMAL) {
        int scale = read_parameter(field, "scale", SCALE_UNSTATED);
        type.scale = scale <= read_parameter(field, "connect.decimal.precision", 65) ? scale : SCALE_UNSTATED;
    }
    return type;
}

/* An envelope describes the row under `before` and `after`; a flattened row or a key describes itself. */
static const struct datum *find_row_fields(const struct datum *fields)
{
    DATUM_FOR_EACH (field, fields) {
        struct text name = datum_string(datum_member(field, "field"));
        const struct datum *inner = datum_member(field, "fields");
        if (inner && (text_is(name, "before") || text_is(name, "after")))
            return inner;
    }
    return fields;
}

static bool read_types(const struct datum *root, struct table_types *table, struct arena *arena,
                       struct error *error)
{
    const struct datum *fields = datum_member(root, "fields");
    bool is_connect = datum_is(fields, DATUM_ARRAY);
    const struct datum *columns = is_connect ? find_row_fields(fields) : root;
    /* Flattening adds a few fields of its own. */
    if (columns->count > 2 * TABLE_MOST_COLUMNS)
        return error_set(error, "it has %u columns; the limit is %d", columns->count, TABLE_MOST_COLUMNS);
    table_types_reserve(table, columns->count, arena);
    DATUM_FOR_EACH (column, columns) {
        if (is_connect)
            table_types_add(table, datum_string(datum_member(column, "field")), read_connect_field(column),
                            arena);
        else
            table_types_declare(table, column->name, datum_string(column), arena);
    }
    return true;
}

struct message_types_cache *message_types_cache_new(void)
{
    struct message_types_cache *cache = g_new0(struct message_types_cache, 1);
    cache->json = json_parser_new();
    cache->by_source = g_hash_table_new(text_key_hash, text_key_equal);
    return cache;
}

void message_types_cache_free(struct message_types_cache *cache)
{
    json_parser_free(cache->json);
    g_hash_table_destroy(cache->by_source);
    arena_free(&cache->arena);
    g_free(cache);
}

static const struct message_types *look_up(struct message_types_cache *cache, struct text source)
{
    const struct message_types *types = g_hash_table_lookup(cache->by_source, &source);
    if (types)
        cache->last = types;
    return types;
}

const struct message_types *message_types_read(struct message_types_cache *cache, struct text source,
                                               struct error *error)
{
    if ((cache->last && text_equal(cache->last->source, source)) || look_up(cache, source))
        return cache->last;
    if (cache->arena.reserved > CACHE_MOST_BYTES) {
        g_hash_table_remove_all(cache->by_source);
        arena_reset(&cache->arena);
        cache->last = NULL;
    }
    const struct datum *root = json_parse(cache->json, source, error);
    struct table_types table;
    if (!root || !read_types(root, &table, &cache->arena, error)) {
        error_prepend(error, "in the message's column types");
        return NULL;
    }
    struct message_types *types = ARENA_NEW(&cache->arena, struct message_types, 1);
    *types = (struct message_types){arena_copy(&cache->arena, source), ++cache->serial, table};
    g_hash_table_add(cache->by_source, types);
    cache->last = types;
    return types;
}

static const struct message_types *look_up_before(struct message_types_cache *cache, struct text text,
                                                  size_t from, struct text follower)
{
    const char *end = memmem(text.data + from, text.size - from, follower.data, follower.size);
    return end ? look_up(cache, (struct text){text.data, (size_t)(end - text.data)}) : NULL;
}

const struct message_types *message_types_recognise(struct message_types_cache *cache, struct text text,
                                                    struct text follower)
{
    if (cache->last && text_starts_with(text, cache->last->source)) {
        size_t size = cache->last->source.size;
        return text_starts_with((struct text){text.data + size, text.size - size}, follower) ? cache->last
                                                                                             : NULL;
    }
    /* The schemas of shards differ only in their names, so one ends about where the last did. */
    enum { NAME_SLACK = 64 };
    size_t near =
        cache->last && cache->last->source.size > NAME_SLACK ? cache->last->source.size - NAME_SLACK : 0;
    const struct message_types *types =
        near > 0 && near < text.size ? look_up_before(cache, text, near, follower) : NULL;
    return types ? types : look_up_before(cache, text, 0, follower);
}
