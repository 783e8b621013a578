#pragma once

#include <stdint.h>

#include "common/text.h"

/* What a message asks of Redis. The decoder lists effects; the engine carries each out twice. */

enum effect_kind {
    EFFECT_DELETE,       /* `key`; a tag is one too */
    EFFECT_DELETE_FIELD, /* `field` of the hash `key` */
    EFFECT_SWEEP,        /* every key that matches the SCAN pattern in `key` */
};

enum { EFFECT_NO_RULE = -1 };

struct effect {
    enum effect_kind kind;
    int rule;                       /* its index, or EFFECT_NO_RULE for a delete-cache message */
    int64_t second_delete_after_ms; /* 0 for no second delete */
    struct text key;
    struct text field; /* for a sweep, its expressions: see sweep_expressions_of */
};

/* GRegex patterns, for G_REGEX_RAW, that sort the keys that a sweep's scan finds. */
struct sweep_expressions {
    struct text sure;     /* these are deleted */
    struct text possible; /* the others that match this one are left, and reported; it may be empty */
};

/* A line break, which neither holds, stands between the two. */
static inline struct sweep_expressions sweep_expressions_of(struct text field)
{
    const char *line_break = field.size > 0 ? memchr(field.data, '\n', field.size) : NULL;
    if (!line_break)
        return (struct sweep_expressions){field, TEXT("")};
    size_t size = (size_t)(line_break - field.data);
    return (struct sweep_expressions){{field.data, size}, {line_break + 1, field.size - size - 1}};
}
