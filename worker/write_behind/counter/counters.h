/* Loads, checks or mends the Redis counters that mirror a column, while reservations and flushes go on. */
#pragma once

#include "worker/write_behind/counter/pending.h"

struct counter_job {
    enum counter_action action;
    const char *table, *column;
    struct refresh_rule rule; /* with only its key's template */
    const char *condition;    /* or NULL */
    const char *stream;
    int64_t timeout_ms; /* for each batch of counters */
    /* Called for each counter that is off, mended or unreadable. */
    void (*report)(struct text key, const struct counter_verdict *verdict);

    int64_t counts[COUNTER_OUTCOMES];
};

MUST_CHECK bool counters_run(struct session *session, struct counter_job *job, struct error *error);
