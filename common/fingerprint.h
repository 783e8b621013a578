#pragma once

#include <glib.h>
#include <stdint.h>
#include <xxhash.h>

#include "common/text.h"

/* Identifies a message of a Kafka partition or a Redis stream by its place, time and content. Never 0.
 * Fingerprints are stored in MySQL, the WAL, Kafka and Redis, so this must never change. */
static inline uint64_t fingerprint_of(uint64_t major, uint64_t minor, int64_t timestamp_ms,
                                      struct text content)
{
    const size_t most_bytes = (8 << 20) + 1; /* as much as the WAL keeps of a message */
    uint64_t place[] = {GUINT64_TO_LE(major), GUINT64_TO_LE(minor), GUINT64_TO_LE((uint64_t)timestamp_ms)};
    uint64_t hash =
        XXH3_64bits_withSeed(content.data, MIN(content.size, most_bytes), XXH3_64bits(place, sizeof place));
    return hash != 0 ? hash : 1;
}
