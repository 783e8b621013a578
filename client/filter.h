#pragma once

#include "client/handle.h"

/* The worker's Bloom filters. */

struct filter_question {
    const struct cachewarden_entry *entry; /* has a filter */
    void *context;
    bool is_denied; /* the answer: there is no such row */
};

/* A filter that can't be asked denies nothing. */
void filter_ask(struct cachewarden *cache, struct filter_question *questions, size_t count);
/* Passes over entries that name no filter. */
MUST_CHECK bool filter_add(struct cachewarden *cache, const struct cachewarden_entry *entries, size_t count,
                           struct error *error);
