#pragma once

#include "worker/engine/pending/delete_op.h"

/* Lets another part of the service hear of each key after its first and its second delete, but not before the
 * MySQL primary shows the change. `notice` runs on the invalidation thread, so it must be quick and never
 * wait. There is one observer at a time. NULL removes it, and no call is under way on return. */
void observer_set(void (*notice)(void *context, struct text key), void *context);

/* For the engine. */
void observer_notify(const struct delete_op *op);
