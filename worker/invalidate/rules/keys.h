#pragma once

#include "common/arena.h"
#include "common/key_names.h"
#include "worker/invalidate/cache/protected_keys.h"
#include "worker/invalidate/effect.h"
#include "worker/invalidate/rules/settings.h"

/* The last step from a name to the bytes that Redis gets, and the list of one message's effects. */

enum {
    MESSAGE_MOST_EFFECTS = 1000 * 1000,
    MESSAGE_MOST_KEY_BYTES = 256 * 1024 * 1024,
    MESSAGE_MOST_SWEEPS = 1000,
};

/* protected_keys_check for a setting, which is read before the write streams are known. */
MUST_CHECK bool key_check_not_own(struct text key, struct error *error);

/* What Java's ObjectOutputStream writes before a string: this, then two bytes of length. */
#define JAVA_STRING_HEADER TEXT("\xAC\xED\x00\x05\x74")

/* Java's form of UTF-8 text, with no header: NUL takes two bytes, and a character above U+FFFF six. */
MUST_CHECK bool key_encode_java_characters(struct text *text, struct arena *arena, struct error *error);

/* Replaces `key` with its encoded form, which is in the arena unless it is the same. */
MUST_CHECK bool key_encode(enum key_encoding encoding, struct text *key, struct arena *arena,
                           struct error *error);

struct effect_list {
    GArray *effects;
    struct arena *arena;
    const struct protected_keys *protected_keys;
    size_t count, bytes, sweeps; /* of this message */
    bool is_full;
};

/* The effect's bytes must be in the list's arena already. Fails for a protected key, and once the message has
 * passed a limit. */
MUST_CHECK bool effect_list_add(struct effect_list *list, const struct effect *effect, struct error *error);
