#pragma once

#include <stdint.h>

#include "common/arena.h"

/* What Java's ObjectOutputStream writes for a boxed number: a description of its class, then the value. */
struct java_number {
    const char *class_name;
    struct text header;
    size_t size; /* of the value, which is big-endian */
    int64_t most;
};

extern const struct java_number java_long, java_integer;

struct text java_number_serialize(const struct java_number *type, int64_t value, struct arena *arena);

bool java_number_is_serialized(struct text bytes);
