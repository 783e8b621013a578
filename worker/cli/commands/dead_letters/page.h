/* The chosen letters of invalidation whose fate is not yet stored. */
#pragma once

#include "worker/cli/commands/dead_letters/retrier.h"

struct paged_letter {
    struct letter letter;
    int64_t offset; /* in Kafka */
    enum letter_fate fate;
};

struct letter_page {
    struct letter_job *job;
    struct retrier *retrier; /* for a retry */
    GArray *letters;         /* of struct paged_letter */
    struct arena arena;      /* for their texts */
};

struct letter_page letter_page_make(struct letter_job *job);
void letter_page_clear(struct letter_page *page);

/* Starts the job's action on the letter. `format`, `topic` and `effect` are as they were stored with it. */
void letter_page_add(struct letter_page *page, struct paged_letter entry, const char *format,
                     const char *topic, const char *effect);
bool letter_page_is_full(const struct letter_page *page);
/* Waits for the retries, after which each fate is final. */
MUST_CHECK bool letter_page_flush(struct letter_page *page, struct error *error);
/* Prints the fates, and empties the page. */
void letter_page_report(struct letter_page *page);

static inline bool paged_letter_is_done(const struct paged_letter *entry)
{
    return entry->fate == FATE_RETRIED || entry->fate == FATE_DROPPED;
}
