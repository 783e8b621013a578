#include "worker/changes/binlog_record.h"

#include "common/binlog/cell.h"
#include "common/binlog/rows.h"
#include "common/hash_table.h"
#include "worker/changes/producers.h"

enum { LAYOUTS_MOST_BYTES = 16 * 1024 * 1024 };

struct known_layout {
    struct text hash; /* first, as the key of the table */
    struct binlog_layout layout;
    struct message_types types;
};

static const char row_kinds[] = {[BINLOG_INSERT] = RECORD_INSERT,
                                 [BINLOG_UPDATE] = RECORD_UPDATE,
                                 [BINLOG_PARTIAL_UPDATE] = RECORD_PARTIAL_UPDATE,
                                 [BINLOG_DELETE] = RECORD_DELETE};

struct binlog_record_head binlog_record_head(enum binlog_record_kind kind, uint32_t server_id,
                                             int64_t time_ms)
{
    struct binlog_record_head head = {.kind = (char)kind};
    memcpy(head.server_id, &(uint32_t){GUINT32_TO_LE(server_id)}, sizeof head.server_id);
    memcpy(head.time_ms, &(int64_t){GINT64_TO_LE(time_ms)}, sizeof head.time_ms);
    return head;
}

enum binlog_record_kind binlog_record_kind_of_rows(enum binlog_event_kind kind)
{
    return row_kinds[kind];
}

bool binlog_record_read_gap(struct text key, struct text value, struct binlog_gap *gap)
{
    const size_t head_size = sizeof(struct binlog_record_head);
    if (value.size < head_size || value.data[0] != RECORD_GAP || !key.data)
        return false;
    struct input names = {.rest = key};
    gap->database = input_string(&names);
    gap->table = input_string(&names);
    gap->former_types = names.rest;
    gap->cause = (struct text){value.data + head_size, value.size - head_size};
    return true;
}

/* They are given no definitions, since a layout may be newer than its rows. */
static void list_types(struct known_layout *known, struct arena *arena)
{
    table_types_reserve(&known->types.table, known->layout.count, arena);
    for (size_t i = 0; i < known->layout.count; i++) {
        const struct stored_column *column = &known->layout.columns[i];
        struct column_type type;
        struct error unread;
        if (!column_type_parse(text_from(cell_is_shown_as_text(column) ? "char" : column->declaration), &type,
                               arena, &unread))
            type = (struct column_type){0};
        table_types_add(&known->types.table, text_from(column->name), type, arena);
    }
}

static const struct known_layout *find_layout(struct known_layouts *layouts, struct text text)
{
    struct text hash = {text.data, sizeof(uint64_t)};
    if (!text.data || text.size < hash.size)
        return NULL;
    if (layouts->last && text_equal(layouts->last->hash, hash))
        return layouts->last;
    if (!layouts->by_hash || layouts->arena.reserved > LAYOUTS_MOST_BYTES) {
        arena_reset(&layouts->arena);
        layouts->by_hash = arena_table_new(&layouts->arena, text_key_hash, text_key_equal);
    }
    layouts->last = g_hash_table_lookup(layouts->by_hash, &hash);
    if (layouts->last)
        return layouts->last;
    struct known_layout *known = ARENA_NEW(&layouts->arena, struct known_layout, 1);
    text = arena_copy(&layouts->arena, text);
    if (!layout_parse(&known->layout, text, &layouts->arena))
        return NULL;
    known->hash = (struct text){text.data, hash.size};
    known->types.serial = UINT64_MAX - layouts->count++; /* those of JSON messages count up */
    list_types(known, &layouts->arena);
    g_hash_table_add(layouts->by_hash, known);
    return layouts->last = known;
}

/* A new row has the old row's value wherever the event has none. */
static void add_unchanged(struct datum *row, const struct datum *old, struct text logged)
{
    for (const struct datum *value = old + 1; value < old + old->span; value++) {
        if (!bitmap_has(logged, value->count))
            row[row->span++] = *value;
    }
    row->count = row->span - 1;
}

static const struct datum *take_image(struct binlog_rows *rows, int image, const struct datum *old,
                                      const struct text *names, struct arena *arena)
{
    uint32_t count = (uint32_t)rows->counts[image];
    bool lacks_some = old && count < rows->layout->count;
    struct datum *row = arena_allocate(arena, (1 + count + (lacks_some ? old->count : 0)) * sizeof *row);
    *row = (struct datum){.span = 1 + count, .count = count, .kind = DATUM_OBJECT};
    binlog_rows_take_image(rows, image, row + 1);
    for (uint32_t i = 1; i <= count; i++)
        row[i].name = names[row[i].count];
    if (lacks_some)
        add_unchanged(row, old, rows->logged[image]);
    return row;
}

static bool read_rows(const struct change_reading *reading, enum binlog_event_kind kind, struct text body)
{
    struct change_parser *parser = reading->parser;
    struct change_event *event = reading->event;
    const struct known_layout *known = find_layout(&parser->layouts, reading->message->key);
    if (!known)
        return error_set(reading->error, "the description of the table's columns is malformed");
    event->database = text_from(known->layout.database);
    event->table = text_from(known->layout.table);
    struct binlog_rows rows;
    bool is_sound = binlog_rows_open(&rows, &known->layout, kind, body);
    const struct text *names = known->types.table.names;
    g_array_set_size(parser->rows, 0);
    /* A minimal image of a row of defaults has no columns, and so no bytes. */
    while (is_sound && (rows.input.rest.size > 0 || (rows.counts[0] == 0 && parser->rows->len == 0))) {
        struct change_row row = {.current = take_image(&rows, 0, NULL, names, &parser->arena)};
        if (binlog_rows_image_count(&rows) == 2)
            row = (struct change_row){take_image(&rows, 1, row.current, names, &parser->arena), row.current};
        g_array_append_val(parser->rows, row);
        is_sound = !rows.input.is_short;
    }
    if (!is_sound)
        return error_set(reading->error, "the rows of %s.%s don't fit its columns", known->layout.database,
                         known->layout.table);
    event->operation = kind == BINLOG_INSERT   ? CHANGE_INSERT
                       : kind == BINLOG_DELETE ? CHANGE_DELETE
                                               : CHANGE_UPDATE;
    event->rows = (const struct change_row *)parser->rows->data;
    event->row_count = parser->rows->len;
    event->types = &known->types;
    event->values.stored_columns = known->layout.columns;
    event->values.stored_types = known->types.table.types;
    return true;
}

bool binlog_record_read(const struct change_reading *reading)
{
    struct change_event *event = reading->event;
    struct input input = {.rest = reading->message->value};
    int kind = (int)input_number(&input, 1);
    event->facts.format = MESSAGE_BINLOG;
    event->facts.server_id = (int64_t)input_number(&input, 4);
    event->facts.commit_time_ms = (int64_t)(input_number(&input, 8) & INT64_MAX / 4);
    event->values.dialect = DIALECT_BINLOG;
    event->values.is_dialect_sure = true;
    event->operation = CHANGE_GAP; /* unless it can be read */
    struct binlog_gap gap;
    if (binlog_record_read_gap(reading->message->key, reading->message->value, &gap)) {
        event->database = gap.database;
        event->table = gap.table;
        event->former_types = gap.former_types;
        return true;
    }
    if (kind == RECORD_DDL) {
        event->database = reading->message->key.size > 0 ? reading->message->key : TEXT("");
        return change_set_ddl(reading, input.rest, false);
    }
    const char *found = kind != 0 ? memchr(row_kinds, kind, sizeof row_kinds) : NULL;
    return found ? read_rows(reading, found - row_kinds, input.rest)
                 : error_set(reading->error, "it is not a binlog record that this release can read");
}
