#pragma once

#include <stddef.h>

/* What an examination of the servers found. The caller of the examination decides how to show it. */

/* A warning is for what may do harm, and the user must be able to end it. A note is for what a sound set-up
 * can have too, or what couldn't be examined. */
enum finding_level { FINDING_OK, FINDING_NOTE, FINDING_WARNING, FINDING_FAULT };

struct findings {
    /* `advice` is NULL below a warning. Neither text holds a secret. */
    void (*show)(void *context, enum finding_level level, const char *message, const char *advice);
    void *context;
    size_t counts[FINDING_FAULT + 1];
};

/* `advice` says how to mend what the message describes. */
void findings_add(struct findings *findings, enum finding_level level, const char *advice, const char *format,
                  ...) __attribute__((format(printf, 4, 5)));

#define findings_ok(findings, ...) findings_add(findings, FINDING_OK, NULL, __VA_ARGS__)
#define findings_note(findings, ...) findings_add(findings, FINDING_NOTE, NULL, __VA_ARGS__)
#define findings_warn(findings, advice, ...) findings_add(findings, FINDING_WARNING, advice, __VA_ARGS__)
#define findings_fault(findings, advice, ...) findings_add(findings, FINDING_FAULT, advice, __VA_ARGS__)

static inline size_t findings_complaints(const struct findings *findings)
{
    return findings->counts[FINDING_WARNING] + findings->counts[FINDING_FAULT];
}
