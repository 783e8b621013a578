#include "worker/engine/lookups/sizing.h"

#include <glib.h>

enum {
    FIRST_VALUES = 32,
    MOST_VALUES = 2048,
    FIRST_ROWS = 256,
    MOST_ROWS = 10000,
    ANSWER_BYTES = 4 * 1024 * 1024
};

struct lookup_sizing lookup_sizing_start(void)
{
    return (struct lookup_sizing){FIRST_VALUES, FIRST_ROWS};
}

size_t lookup_sizing_rows(const struct lookup_sizing *sizing, size_t count, size_t values)
{
    return MAX(sizing->most_rows * count / values, 1);
}

void lookup_sizing_learn(struct lookup_sizing *sizing, const struct lookup_round *round)
{
    if (round->rows > 0)
        sizing->most_rows = CLAMP(ANSWER_BYTES * round->rows / MAX(round->bytes, 1), 1, MOST_ROWS);
    if (round->is_too_large)
        sizing->most_values = MAX(round->values / 2, 1);
    else if (round->rows <= sizing->most_rows / 4)
        sizing->most_values = CLAMP(2 * round->values, sizing->most_values, MOST_VALUES);
}
