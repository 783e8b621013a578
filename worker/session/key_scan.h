#pragma once

#include "worker/session/session.h"

/* Walks the keys of one Redis node with SCAN. A key can come twice, though not in one page. */
struct key_scan {
    struct address node;
    struct text prefix;  /* taken literally; may be empty */
    struct pacer *pacer; /* counts the keys that Redis looks at, matching or not */
    /* Starts anywhere and wraps around, so that samples differ. A full pass then meets some keys twice. */
    bool starts_at_random;
    /* Gets each page that has keys. Returns false with an error to fail, or sets `is_enough` to end early. */
    bool (*visit)(struct key_scan *scan, const struct text *keys, size_t count, struct error *error);
    void *context;
    bool is_enough;
};

MUST_CHECK bool key_scan_run(struct key_scan *scan, struct session *session, struct error *error);

/* The same for each primary in turn, each starting with `is_enough` unset. It sets `node`. */
MUST_CHECK bool key_scan_run_everywhere(struct key_scan *scan, struct session *session, struct error *error);

/* The key for a report: bytes that aren't printable text, and backslashes, become \xNN. */
const char *key_printable(struct text key, struct arena *arena);
