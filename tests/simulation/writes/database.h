/* A model of MySQL as write-behind uses it. A stream is source 0, and a partition has its own number. */
#pragma once

#include "tests/simulation/schedules.h"
#include "tests/unit/write_behind/stored_source.h"

enum { SOURCES = 2 };

extern struct stored_source stored_sources[SOURCES];

size_t source_index(const char *source);

void database_begin(void);
void database_end(void);

/* A lost reply leaves it unknown whether a COMMIT worked. */
void database_lose_replies(bool are_lost);
void database_take_snapshot(void);
/* To a replica that has only the snapshot. */
void database_fail_over(void);

/* For traces: the epoch, the numbers and the end of the fingerprint. */
#define POSITION_FORMAT "e%u %d-%d #%03x"
#define POSITION_PARTS(position) \
    (position).epoch, (int)((position).major % 1000000), (int)(position).minor, \
        (unsigned)((position).fingerprint & 0xfff)
