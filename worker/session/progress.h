#pragma once

#include <stdint.h>

/* One line on stderr that shows how far a long command has come. It appears only on a terminal, and only once
 * the work has taken a moment. Set `action`, `unit` and, if it is known, `total`; zero the rest. */
struct progress {
    const char *action; /* "warming" */
    const char *unit;   /* "keys" */
    int64_t total;
    int64_t done;
    int64_t started_ms, drawn_ms; /* private */
};

/* Call it for each batch. A NULL progress is allowed, for code that also runs in the service. */
void progress_add(struct progress *progress, int64_t amount);

/* Erases the line. Call it before printing anything else; progress_add brings the line back. */
void progress_clear(struct progress *progress);
