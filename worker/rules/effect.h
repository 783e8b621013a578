#pragma once

#include <stdint.h>

#include "common/text.h"

/* What a message asks of Redis. The decoder lists effects; the engine carries each out twice. */

enum effect_kind {
    EFFECT_DELETE,       /* `key`; a tag is one too */
    EFFECT_DELETE_FIELD, /* `field` of the hash `key` */
    EFFECT_SWEEP,        /* every key that matches the SCAN pattern in `key` */
    EFFECT_PREFIX,       /* every key that starts with `key`; see prefix.h */
    EFFECT_LOOKUP,       /* the effects of the rows that a SELECT finds; see lookup.h */
};

/* A row whose values have several readings gives a key for each, and only one of them is the row's. */
enum effect_reading { READING_ONLY, READING_FIRST, READING_FURTHER };

enum { EFFECT_NO_RULE = -1 };

struct effect {
    enum effect_kind kind;
    int rule;   /* its index, or EFFECT_NO_RULE for a delete-cache message */
    int target; /* the index of the rule's template; not for a sweep */
    enum effect_reading reading;
    bool is_paced;                  /* of a sweep: the rows are still being read */
    int64_t second_delete_after_ms; /* 0 for no second delete */
    struct text key;
    struct text field; /* for a sweep, its terms: see sweep_terms_of */
};

/* What a sweep does with the keys that its scan finds. The patterns are GRegex's, for G_REGEX_RAW.
 */
struct sweep_terms {
    struct text sure;     /* these are deleted */
    struct text possible; /* the others that match this one are left, and reported; it may be empty */
    struct text sparing;  /* unless it is empty, what to ask MySQL about each of those first: see sparing.h */
    struct text fields;   /* unless it is empty, only the fields of each key that match it are deleted */
    struct text possible_fields; /* as `possible`, for the other fields */
    struct text hash_field;      /* if it has `data`, only this field of each key is deleted */
};

/* They are written in that order, with line breaks between, which only the last can hold. */
static inline struct sweep_terms sweep_terms_of(struct text field)
{
    struct text terms[6] = {field};
    for (size_t i = 0; i < 5 && terms[i].size > 0; i++) {
        const char *line_break = memchr(terms[i].data, '\n', terms[i].size);
        if (!line_break)
            break;
        size_t size = (size_t)(line_break - terms[i].data);
        terms[i + 1] = (struct text){line_break + 1, terms[i].size - size - 1};
        terms[i].size = size;
    }
    return (struct sweep_terms){terms[0], terms[1], terms[2], terms[3], terms[4], terms[5]};
}
