#pragma once

#include "common/arena.h"
#include "common/key_names.h"
#include "worker/rules/effect.h"
#include "worker/rules/protected_keys.h"
#include "worker/rules/settings.h"

/* The last step from a name to the bytes that Redis gets, and the list of one message's effects. */

enum {
    MESSAGE_MOST_EFFECTS = 1000 * 1000,
    MESSAGE_MOST_KEY_BYTES = 256 * 1024 * 1024,
    MESSAGE_MOST_SWEEPS = 1000,
};

/* What Java's ObjectOutputStream writes before a string: this, then two bytes of length. */
#define JAVA_STRING_HEADER TEXT("\xAC\xED\x00\x05\x74")

/* Java's form of UTF-8 text, with no header: NUL takes two bytes, and a character above U+FFFF six. */
MUST_CHECK bool key_encode_java_characters(struct text *text, struct arena *arena, struct error *error);

/* Replaces `key` with its encoded form, which is in the arena unless it is the same. A serialized Java number
 * stays as it is. */
MUST_CHECK bool key_encode(enum key_encoding encoding, struct text *key, struct arena *arena,
                           struct error *error);

/* How far a message has got. One that gives many keys is listed a piece at a time, to bound the memory. Each
 * key that it could give has a step, whose number depends only on the message and the rules. */
struct effect_cursor {
    bool is_unfinished;
    size_t next_step;
    size_t count, bytes, sweeps; /* so far */
};

struct effect_list {
    GArray *effects;
    struct arena *arena;
    const struct protected_keys *protected_keys;
    struct effect_cursor cursor;
    size_t piece_end; /* the value of effect_list_memory at which this piece ends */
    bool is_full;     /* the message has passed a limit */
};

static inline size_t effect_list_memory(const struct effect_list *list)
{
    return list->arena->reserved + list->effects->len * sizeof(struct effect);
}

static inline bool effect_list_has_ended(const struct effect_list *list)
{
    return list->is_full || list->cursor.is_unfinished;
}

/* Whether the step belongs to this piece. Ask in rising order. */
bool effect_list_takes_step(struct effect_list *list, size_t step);

/* The effect's bytes must be in the list's arena already. Fails for a protected key, and once the message has
 * passed a limit. */
MUST_CHECK bool effect_list_add(struct effect_list *list, const struct effect *effect, struct error *error);
