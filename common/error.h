#pragma once

#include <stdbool.h>

#define MUST_CHECK __attribute__((warn_unused_result))

/* For a caller that acts on the cause. Add one here, and never search the message. */
enum error_code {
    ERROR_OTHER,
    ERROR_FORBIDDEN, /* the account may not do that */
    ERROR_NOT_FOUND,
    ERROR_INTERRUPTED, /* a wait was ended early */
    ERROR_TLS,
    ERROR_PROXY,         /* of a kind, or with rules, that the worker can't use */
    ERROR_SHORTAGE,      /* of threads or descriptors */
    ERROR_PROPERTY,      /* librdkafka refuses one */
    ERROR_MISADVERTISED, /* a broker gives an address at which it can't be reached */
};

/* Why something failed. A function that can fail returns false or NULL and fills one in. */
struct error {
    char message[1024]; /* for a person */
    enum error_code code;
};

/* The first sets the code to ERROR_OTHER, and the second keeps it. */
void error_write(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
void error_prepend(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Both evaluate to false, for `return error_set(...)`. error_prefix puts "context: " before the message. */
#define error_set(...) (error_write(__VA_ARGS__), error_failure())
#define error_prefix(...) (error_prepend(__VA_ARGS__), error_failure())

static inline bool error_failure(void)
{
    return false;
}
