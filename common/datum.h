#pragma once

#include <stdint.h>

#include "common/text.h"

/* A tree of values, such as a message or a row, in one flat array. Numbers stay text, so no digit is lost. */

enum datum_kind {
    DATUM_NULL,
    DATUM_FALSE,
    DATUM_TRUE,
    DATUM_NUMBER,
    DATUM_STRING,
    DATUM_ARRAY,
    DATUM_OBJECT,
    DATUM_SKIPPED, /* an object that the reader left unread and unchecked */
    DATUM_PACKED,  /* a value in the binlog's own form */
};

/* A node's children follow it in the array. Texts are not terminated, and may hold zero bytes. */
struct datum {
    struct text name; /* unescaped; empty outside an object */
    struct text text; /* a string's unescaped UTF-8; for every other kind, its source text */
    uint32_t span;    /* nodes in this subtree, itself included */
    uint32_t count;   /* direct children; for a value of a row in the binlog, its column's index */
    enum datum_kind kind;
};

/* Visits the direct children of an array or object. Any other node, or NULL, has none. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `child` is a name being declared */
#define DATUM_FOR_EACH(child, parent) \
    for (const struct datum *child = datum_first(parent), *child##_end = datum_end(parent); \
         (child) != child##_end; (child) = datum_next(child))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline const struct datum *datum_first(const struct datum *parent)
{
    return parent ? parent + 1 : NULL;
}

static inline const struct datum *datum_end(const struct datum *parent)
{
    return parent ? parent + parent->span : NULL;
}

/* The next sibling. As a branch, the usual case lets the CPU go on before `span` has been loaded. */
static inline const struct datum *datum_next(const struct datum *node)
{
    if (__builtin_expect(node->span > 1, 0))
        return node + node->span;
    return node + 1;
}

/* False for NULL, so that it can be applied to the result of a look-up. */
static inline bool datum_is(const struct datum *node, enum datum_kind kind)
{
    return node && node->kind == kind;
}

/* The first member with that exact name, or NULL, also when `object` is NULL or not an object. */
static inline const struct datum *datum_member(const struct datum *object, const char *name)
{
    if (!datum_is(object, DATUM_OBJECT))
        return NULL;
    const struct text wanted = text_from(name);
    DATUM_FOR_EACH (member, object) {
        if (text_equal(member->name, wanted))
            return member;
    }
    return NULL;
}

/* The text of a string node; an empty text for any other node, or NULL. */
static inline struct text datum_string(const struct datum *node)
{
    return datum_is(node, DATUM_STRING) ? node->text : TEXT("");
}
