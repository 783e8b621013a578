#pragma once

#include "worker/rules/keys.h"

/* An effect holds a prefix encoded like a key. A Java string has its length before its text, so keys and
 * prefixes are compared as names, which leave it out. */

struct key_name {
    bool is_java;
    struct text text;
};

struct key_name key_name_of(struct text encoded);

/* Orders names so that those with one prefix are together, and follow it. */
int key_name_compare(struct key_name left, struct key_name right);
bool key_name_starts_with(struct key_name name, struct key_name start);
/* The longest prefix of every key that has either. */
struct key_name key_name_shared_start(struct key_name left, struct key_name right);
bool key_name_is_tag(struct key_name name);

/* Tags are covered only by a prefix of tags, or "c" would take them all. */
bool prefix_covers(struct key_name prefix, struct key_name key);

/* For SCAN's MATCH. */
struct text prefix_pattern(struct key_name prefix, struct arena *arena);

/* As key_encode, but tags are never encoded. */
MUST_CHECK bool prefix_encode(enum key_encoding encoding, struct text *prefix, struct arena *arena,
                              struct error *error);
