#include "worker/write_behind/apply/cell.h"

int cell_compare(const struct cell *left, const struct cell *right)
{
    if (left->form != right->form || left->form == CELL_NULL)
        return left->form - right->form;
    if (left->form == CELL_UNITS)
        return (left->units > right->units) - (left->units < right->units);
    int order = memcmp(left->text.data, right->text.data, MIN(left->text.size, right->text.size));
    return order ? order : (left->text.size > right->text.size) - (left->text.size < right->text.size);
}

int cells_compare(const struct cell *left, const struct cell *right, size_t count)
{
    int order = 0;
    for (size_t i = 0; order == 0 && i < count; i++)
        order = cell_compare(&left[i], &right[i]);
    return order;
}

bool cells_have_same_shape(const struct cell *left, const struct cell *right, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (left[i].column != right[i].column || left[i].change != right[i].change)
            return false;
    }
    return true;
}

void cell_append_sql(GString *sql, const struct table *table, const struct cell *cell)
{
    switch (cell->form) {
    case CELL_UNITS:
        units_append(sql, cell->units, table->columns[cell->column].scale);
        break;
    case CELL_NUMERAL:
        g_string_append_len(sql, cell->text.data, (gssize)cell->text.size);
        break;
    case CELL_TEXT:
        sql_append_text(sql, cell->text);
        break;
    case CELL_BYTES:
        sql_append_bytes(sql, cell->text);
        break;
    default:
        g_assert(cell->form == CELL_NULL);
        g_string_append(sql, "NULL");
    }
}
