#pragma once

#include "worker/engine/lookups/reader.h"
#include "worker/session/session.h"

/* Finds the keys that lookups and prefixes would delete now. It only reads, and it blocks. */
struct preview {
    const struct configuration *configuration;
    const struct protected_keys *protected_keys;
    /* Gets each effect that is found, by "lookup" or by "prefix". Returns false to hear no more. */
    bool (*show)(void *context, const struct effect *effect, const char *found_by);
    void *context;

    /* Private. */
    struct session *session;
    struct lookup_reader *reader;
};

/* The arena closes it. Fails if the configuration has a MySQL that can't be reached. */
MUST_CHECK bool preview_open(struct preview *preview, struct arena *arena, struct error *error);

/* Other effects lead to nothing more. */
MUST_CHECK bool preview_run(const struct preview *preview, const struct effect *effect, struct error *error);
