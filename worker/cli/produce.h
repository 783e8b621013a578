#pragma once

#include "worker/cli/command.h"

/* What `delete` and `write` share: checks messages, produces the good ones, and waits for Kafka or
 * Redis. */

/* Where the prepared messages came from, and how many may have arrived. */
struct origins {
    const char *kind; /* "message " or "stdin:" */
    GArray *numbers;  /* of size_t: each one's argument or line */
    size_t sent;
    bool has_unsent;
};

struct sending {
    const char *topic, *stream; /* one of them */
    struct text *messages;      /* with none, they are read from standard input */
    size_t count;
    /* Refuses a bad message, or sets the record's key; it is left out if `key` stays empty. It may replace
     * the message with text that lasts until its next call. */
    bool (*prepare)(void *context, struct text *message, GString *key, struct error *error);
    void (*idle)(void *context); /* optional: before a read of standard input that may wait */
    void *context;
    struct origins *origins; /* optional: filled in */
    bool may_repeat;         /* a message that arrives twice does no harm, so any broker will do */
};

/* Only prepares each message, for a caller that carries them out itself. */
enum exit_status produce_prepare_all(const struct sending *sending);
enum exit_status produce_run(const struct configuration *configuration, const struct sending *sending);

/* `chosen` if it isn't NULL, else the first name in the list that is no pattern. NULL with an error if there
 * is none. */
const char *produce_choose_topic(const char *chosen, struct string_list topics, const char *setting,
                                 struct error *error);
