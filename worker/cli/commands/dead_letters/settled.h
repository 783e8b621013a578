#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/text.h"

/* Kafka can't delete one record. So the letters of a partition that were retried or dropped are noted in a
 * commit of the group <group>.dead-letters: all below its offset, and the ranges in its metadata. That is "1"
 * (the format), then for each range " kept,settled": how many offsets to pass over, and how many are settled.
 */

enum { SETTLED_LONGEST_NOTE = 4096 }; /* the brokers' default offset.metadata.max.bytes */

struct offset_range {
    int64_t start, end;
};

/* A GArray of struct offset_range, sorted and apart. The first starts at 0. Other metadata reads as none. */
GArray *settled_parse(int64_t offset, struct text note);

/* The same for a partition that has these offsets. The letters that retention has removed count as settled.
 */
GArray *settled_of_partition(int64_t offset, struct text note, struct offset_range kept);

bool settled_contains(const GArray *settled, int64_t offset);
/* How many offsets below `end` are not settled. */
int64_t settled_count_others(const GArray *settled, int64_t end);
void settled_add(GArray *settled, int64_t start, int64_t end);

/* Returns false if later ranges had to be left out. */
bool settled_format(const GArray *settled, int64_t *offset, GString *note);
