#pragma once

#include <event2/event.h>

#include "common/error.h"

/* Runs a blocking call on a thread of its own, then `done` on the loop's thread. The job is gone once `done`
 * is called. While there is no thread or descriptor to be had, it waits for one and the log says so. */
struct background_job *background_start(struct event_base *base, void (*work)(void *context),
                                        void (*done)(void *context), void *context);
/* The same, but NULL with the reason in place of that wait. */
struct background_job *background_try_start(struct event_base *base, void (*work)(void *context),
                                            void (*done)(void *context), void *context, struct error *error);

/* Waits for the call to return, making it here if it hasn't begun, and drops the job without calling `done`.
 * NULL is allowed. */
void background_join(struct background_job *job);
/* Drops the job without waiting and without calling `done`. Once the call has returned, or if it hasn't
 * begun, `discard` gets the context, on either thread. */
void background_detach(struct background_job *job, void (*discard)(void *context));
/* Whether the call of such a job is still running. */
bool background_has_detached(void);
