#pragma once

#include "worker/write_behind/apply/table.h"

/* One column's value in a write. */

enum cell_form {
    CELL_UNKNOWN, /* only for what a row holds */
    CELL_NULL,
    CELL_UNITS,
    CELL_NUMERAL, /* `text` is a number that we wrote ourselves */
    CELL_TEXT,
    CELL_BYTES,
};

/* What is known of how the server will take the value. */
enum cell_fit {
    FIT_CERTAIN,   /* it is stored, so a later value may replace it unsent */
    FIT_UNTESTED,  /* the server must see it, but in any statement it has the same effect */
    FIT_IRREGULAR, /* it may be rounded or converted, so it needs its message's own statement */
    FIT_NEVER,     /* the server would refuse it */
};

struct cell {
    uint16_t column; /* its rank */
    uint8_t form;    /* enum cell_form */
    uint8_t fit;     /* enum cell_fit */
    uint8_t change;  /* enum write_change */
    bool is_rounded; /* the column would hold a nearby value, or it isn't of the column's type at all */
    union {
        units_t units;
        struct text text;
    };
};

static inline bool cell_is_added(const struct cell *cell)
{
    return cell->change == WRITE_ADD;
}

static inline bool cell_is_extreme(const struct cell *cell)
{
    return cell->change == WRITE_MAX || cell->change == WRITE_MIN;
}

/* Whether cell_compare orders it among its column's values as the server would. */
static inline bool cell_is_comparable(const struct column *column, const struct cell *cell)
{
    return cell->fit == FIT_CERTAIN && (column->class == CLASS_EXACT || column_is_dated(column));
}

static inline bool cell_is_negative(const struct cell *cell)
{
    return cell->form == CELL_UNITS ? cell->units < 0 : text_starts_with(cell->text, TEXT("-"));
}

/* Orders two values of one column: units by size, and the rest by their bytes. */
int cell_compare(const struct cell *left, const struct cell *right);
int cells_compare(const struct cell *left, const struct cell *right, size_t count);

/* Whether they name the same columns, and change each in the same way. */
bool cells_have_same_shape(const struct cell *left, const struct cell *right, size_t count);

/* No less than its SQL takes, with a few words around it. */
static inline size_t cell_most_sql_size(const struct cell *cell)
{
    return cell->form == CELL_UNITS ? 64 : 2 * cell->text.size + 24;
}

void cell_append_sql(GString *sql, const struct table *table, const struct cell *cell);
