#pragma once

#include "worker/fill/settings.h"

/* The deleted keys that wait for a reload: a bounded set that one thread fills and another takes. */
struct pending_keys;

struct key_set {
    GHashTable *keys; /* of struct text */
    struct arena arena;
};

struct pending_keys *pending_keys_new(void);
void pending_keys_free(struct pending_keys *pending);

/* Says which keys are wanted. The settings must last until the next call. */
void pending_keys_configure(struct pending_keys *pending, const struct refresh_settings *settings);

enum pending_outcome { PENDING_IGNORED, PENDING_FIRST, PENDING_ADDED, PENDING_DROPPED };

/* Quick, for the invalidation thread. */
enum pending_outcome pending_keys_add(struct pending_keys *pending, struct text key);
size_t pending_keys_count(struct pending_keys *pending);

/* Takes all the keys. They last until the next call. */
const struct key_set *pending_keys_take(struct pending_keys *pending);
