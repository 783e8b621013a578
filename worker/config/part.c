#include "worker/config/part.h"

#include <glib.h>

static const struct part *parts[MOST_PARTS + 1];
static size_t part_count;

void part_register(const struct part *part)
{
    g_assert(part_count < MOST_PARTS);
    size_t at = part_count++;
    for (; at > 0 && strcmp(parts[at - 1]->name, part->name) > 0; at--)
        parts[at] = parts[at - 1];
    parts[at] = part;
}

const struct part *const *parts_all(void)
{
    return parts;
}
