#pragma once

#include "common/error.h"
#include "common/text.h"

/* The one rule for which keys may be removed, whether by a message, a rule, a sweep or a command. */

struct protected_keys {
    struct text *streams;
    size_t count;
};

enum key_role {
    KEY_OF_APPLICATION,
    KEY_TAG,          /* deleting it is how a tag is invalidated; it must never be copied or restored */
    KEY_OF_WORKER,    /* markers, filters and the like */
    KEY_WRITE_STREAM, /* holds writes that MySQL doesn't have yet */
};

/* In both, `keys` may be NULL where the write streams aren't known, and `key` may be only the start of one.
 */
enum key_role protected_keys_role(const struct protected_keys *keys, struct text key);
/* Fails unless the key is the application's or a tag. */
MUST_CHECK bool protected_keys_check(const struct protected_keys *keys, struct text key, struct error *error);
