#include "common/binlog/rows.h"

/* The server may set the spare bits of the last byte. */
static size_t count_bits(struct text bitmap, size_t bits)
{
    size_t count = 0;
    for (size_t i = 0; i < bitmap.size; i++, bits -= 8) {
        unsigned mask = (1U << MIN(bits, 8)) - 1, set = (unsigned char)bitmap.data[i] & mask;
        count += set == mask ? MIN(bits, 8) : (size_t)__builtin_popcount(set);
    }
    return count;
}

bool binlog_rows_open(struct binlog_rows *rows, const struct binlog_layout *layout,
                      enum binlog_event_kind kind, struct text text)
{
    *rows = (struct binlog_rows){layout, kind, .input.rest = text};
    if (input_packed(&rows->input) != layout->count)
        return false;
    for (int image = 0; image < binlog_rows_image_count(rows); image++) {
        rows->logged[image] = input_bitmap(&rows->input, layout->count);
        rows->counts[image] = count_bits(rows->logged[image], layout->count);
    }
    /* Rows with no columns would take no bytes, and never end. */
    return !rows->input.is_short && (rows->counts[0] + rows->counts[1] > 0 || rows->input.rest.size == 0);
}

/* A difference has its size before it, as a whole value has, so it makes no odds which one follows. */
static void pass_json_options(struct binlog_rows *rows)
{
    enum { HAS_DIFFERENCES = 1 };
    size_t json_count = 0;
    for (size_t i = 0; i < rows->layout->count; i++)
        json_count += rows->layout->columns[i].type == STORED_JSON;
    if (input_packed(&rows->input) & HAS_DIFFERENCES)
        input_bitmap(&rows->input, json_count);
}

void binlog_rows_take_image(struct binlog_rows *rows, int image, struct datum *values)
{
    if (image == 1 && rows->kind == BINLOG_PARTIAL_UPDATE)
        pass_json_options(rows);
    struct input input = rows->input;
    const struct text nulls = input_bitmap(&input, rows->counts[image]), logged = rows->logged[image];
    const struct stored_column *column = rows->layout->columns;
    for (size_t i = 0, taken = 0; taken < rows->counts[image]; i++, column++) {
        if (!bitmap_has(logged, i))
            continue;
        bool is_null = bitmap_has(nulls, taken);
        struct text bytes =
            input_take(&input, is_null               ? 0
                               : column->prefix_size ? input_number(&input, column->prefix_size)
                                                     : column->size);
        if (values)
            values[taken] = (struct datum){
                .text = bytes, .span = 1, .count = (uint32_t)i, .kind = is_null ? DATUM_NULL : DATUM_PACKED};
        taken++;
    }
    rows->input = input;
}
