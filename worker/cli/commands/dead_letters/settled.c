#include "worker/cli/commands/dead_letters/settled.h"

#include <inttypes.h>

static struct offset_range *range_at(const GArray *settled, size_t index)
{
    return &g_array_index(settled, struct offset_range, index);
}

/* The last range that starts at or before the offset. */
static unsigned find_range(const GArray *settled, int64_t offset)
{
    unsigned low = 0, high = settled->len;
    while (high - low > 1) {
        unsigned middle = low + (high - low) / 2;
        *(range_at(settled, middle)->start <= offset ? &low : &high) = middle;
    }
    return low;
}

bool settled_contains(const GArray *settled, int64_t offset)
{
    return offset < range_at(settled, find_range(settled, offset))->end;
}

void settled_add(GArray *settled, int64_t start, int64_t end)
{
    unsigned index = find_range(settled, start);
    if (range_at(settled, index)->end < start) {
        struct offset_range range = {start, end};
        g_array_insert_val(settled, ++index, range);
    }
    unsigned covered = index;
    while (covered + 1 < settled->len && range_at(settled, covered + 1)->start <= end)
        covered++;
    range_at(settled, index)->end = MAX(end, range_at(settled, covered)->end);
    g_array_remove_range(settled, index + 1, covered - index);
}

GArray *settled_parse(int64_t offset, struct text note)
{
    GArray *settled = g_array_new(false, false, sizeof(struct offset_range));
    struct offset_range range = {0, MAX(offset, 0)};
    g_array_append_val(settled, range);
    g_autofree char *copy = g_strndup(note.size > 0 ? note.data : "", note.size);
    if (!g_regex_match_simple("^1( \\d{1,15},\\d{1,15})*+$", copy, G_REGEX_RAW, 0))
        return settled;
    for (char *next = copy + 1; *next == ' ';) {
        range.start = range.end + g_ascii_strtoll(next + 1, &next, 10);
        range.end = range.start + g_ascii_strtoll(next + 1, &next, 10);
        settled_add(settled, range.start, range.end);
    }
    return settled;
}

GArray *settled_of_partition(int64_t offset, struct text note, struct offset_range kept)
{
    /* A commit past the end is from an earlier topic of this name. */
    GArray *settled = offset > kept.end ? settled_parse(0, TEXT("")) : settled_parse(offset, note);
    settled_add(settled, 0, kept.start);
    return settled;
}

int64_t settled_count_others(const GArray *settled, int64_t end)
{
    int64_t count = end;
    for (unsigned i = 0; i < settled->len; i++)
        count -= MIN(range_at(settled, i)->end, end) - MIN(range_at(settled, i)->start, end);
    return count;
}

bool settled_format(const GArray *settled, int64_t *offset, GString *note)
{
    *offset = range_at(settled, 0)->end;
    g_string_assign(note, "1");
    for (unsigned i = 1; i < settled->len; i++) {
        const struct offset_range *range = range_at(settled, i);
        size_t size = note->len;
        g_string_append_printf(note, " %" PRId64 ",%" PRId64, range->start - range[-1].end,
                               range->end - range->start);
        if (note->len > SETTLED_LONGEST_NOTE) {
            g_string_truncate(note, size);
            return false;
        }
    }
    return true;
}
