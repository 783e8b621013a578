/* A model of one Redis stream, with its owner's key. */
#pragma once

#include "tests/simulation/writes/database.h"

struct stream_data {
    struct source_message entries[MOST_MESSAGES];
    int count;
    int trimmed; /* the entries before this one are gone */
    const char *owner;
    int64_t owned_until_ms;
};

extern struct stream_data stream_data;

void redis_stream_begin(void);
/* The value must last. */
void redis_stream_add(int number, struct text value);

void redis_stream_take_snapshot(void);
/* To the snapshot, on a server whose clock may be behind, and stays so. */
void redis_stream_roll_back(void);
