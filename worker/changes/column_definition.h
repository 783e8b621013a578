#pragma once

#include "common/arena.h"

/* Whether giving a column another definition leaves its values as they are. No I/O. */

struct column_definition {
    struct text type;            /* as column_type_parse reads it */
    struct text character_set;   /* empty unless known */
    bool inherits_character_set; /* it is, or may be, the table's default */
    bool is_required;            /* known to be NOT NULL */
    bool is_generated;
    bool is_auto_increment;
};

/* False unless it is sure that every value that `from` can hold stays the same under `to`. */
bool column_definition_keeps_values(const struct column_definition *from, const struct column_definition *to);

/* Whether it holds characters, and names no character set for them. */
bool column_definition_takes_default_character_set(const struct column_definition *definition);
