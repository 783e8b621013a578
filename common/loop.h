#pragma once

#include <event2/event.h>

#include "common/error.h"

/* Use these in place of event_base_new, which ends the process when descriptors run out. They return NULL
 * with the reason. Free a loop with event_base_free. */

struct event_base *loop_new(struct error *error);

/* For a few sockets, and one thread at a time. It takes two descriptors where the other takes four. */
struct event_base *loop_new_small(struct error *error);
