#pragma once

#include <event2/event.h>

#include "worker/bloom/events.h"

/* Reads every partition of a filter's topics, and knows whether it has caught up with them. */
struct follower;

struct follower_news {
    struct bloom_harvest harvest;
    /* Set once the filter may have missed a value. Nothing more is harvested until the next start. */
    bool has_doubt;
    struct error doubt;
    int64_t newest_message_ms; /* since 1970 */
};

/* `round_done` is called on the loop after each round of messages. NULL on failure. */
struct follower *follower_new(const struct bloom_filter *filter, const struct configuration *configuration,
                              struct event_base *base, void (*round_done)(void *context), void *context,
                              struct error *error);
void follower_free(struct follower *follower);

/* Starts from saved positions, or from the topics' ends if `positions` is NULL; that blocks. The column must
 * last until the stop. */
MUST_CHECK bool follower_start(struct follower *follower, const struct bloom_column *column,
                               const char *positions, struct error *error);
/* Drops the news too. */
void follower_stop(struct follower *follower);

/* The caller empties the harvest. */
struct follower_news *follower_news(struct follower *follower);
/* Appends how far it has read, the present harvest included. */
void follower_save(const struct follower *follower, GString *positions);

/* Looks up where each partition ends now, and takes on any new ones. It blocks. */
MUST_CHECK bool follower_fetch_end_offsets(struct follower *follower, struct error *error);
/* Whether it has read up to those ends. */
bool follower_has_arrived(const struct follower *follower);
