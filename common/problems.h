#pragma once

#include <cJSON.h>
#include <stdint.h>

/* Lasting conditions under which keys may go stale or writes wait. Each shows in the log, in /status, and in
 * a metric that a shipped alert watches. Raise or clear one on every look if that is simplest: only a change
 * is logged. Safe from any thread.
 *
 * `kind` is a fixed word in snake_case, listed in docs/runbook.md. `subject` names the table, rule, topic or
 * partition. The message is a sentence that names the subject, the cause and what to do. */

void problem_raise(const char *kind, const char *subject, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* A NULL subject clears all of that kind. */
void problem_clear(const char *kind, const char *subject);

/* The setting alert_after: how long trouble that may pass by itself lasts before it is raised. */
int64_t problem_patience_ms(void);
void problems_set_patience(int64_t wait_ms);

/* An array with an object for each: its kind, subject, message and age. */
cJSON *problems_describe(void);
