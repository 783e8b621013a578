#include "worker/changes/names.h"

bool name_is_ghost_table(struct text table)
{
    static const char *const patterns[] = {"_*_gho", "_*_ghc", "_*_ghk", "_*_del", "_*_new", "_*_old"};
    for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++) {
        if (name_matches(text_from(patterns[i]), table))
            return true;
    }
    return false;
}

bool name_is_table_copy(struct text table)
{
    return name_matches(TEXT("_*_gho"), table) || name_matches(TEXT("_*_new"), table);
}

struct text name_of_original_table(struct text table)
{
    const size_t added = strlen("__gho");
    return name_is_table_copy(table) ? (struct text){table.data + 1, table.size - added} : table;
}

const struct datum *name_find_column(const struct datum *row, struct text column)
{
    DATUM_FOR_EACH (value, row) {
        if (name_equal(value->name, column))
            return value;
    }
    return NULL;
}
