/* Finds the values in the rows of an event, without reading them. No I/O. */
#pragma once

#include "common/binlog/event.h"
#include "common/binlog/layout.h"
#include "common/datum.h"

struct binlog_rows {
    const struct binlog_layout *layout;
    enum binlog_event_kind kind;
    struct text logged[2]; /* a bit for each column that is in the first image of a row, and in the second */
    size_t counts[2];
    struct input input; /* the rows that are left */
};

/* `text` starts at the event's count of columns. False if it doesn't suit the layout. */
bool binlog_rows_open(struct binlog_rows *rows, const struct binlog_layout *layout,
                      enum binlog_event_kind kind, struct text text);

/* Two for an update: the old row, then the new. */
static inline int binlog_rows_image_count(const struct binlog_rows *rows)
{
    return rows->kind == BINLOG_UPDATE || rows->kind == BINLOG_PARTIAL_UPDATE ? 2 : 1;
}

/* Passes the next image, which is a row's first or second. Unless `values` is NULL, it writes a nameless
 * DATUM_NULL or DATUM_PACKED there for each logged column. Check `input.is_short` afterwards. */
void binlog_rows_take_image(struct binlog_rows *rows, int image, struct datum *values);
