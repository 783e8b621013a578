#pragma once

#include "worker/invalidate/feed/redo.h"

/* Holds orders after their first delete until the change can be read: on the MySQL primary, and then on the
 * listed replicas. One that waits too long is let go, but its offsets stay open as a debt, which takes no
 * memory: they are redone once the change can be read. */

struct gate_options {
    struct redo *redo; /* NULL in a command, which waits for max_replica_wait and keeps no debts */
    /* The primary shows the order's changes. The gate keeps the order. */
    void (*shown)(void *context, const struct order *order);
    void (*release)(void *context, struct order *order, bool is_overdue);
    void *context;
};

struct gate *gate_new(struct event_base *base, const struct configuration *configuration,
                      const struct gate_options *options);
/* Before the redo. Finishes the orders that it holds. NULL is allowed. */
void gate_free(struct gate *gate);

void gate_submit(struct gate *gate, struct order *order);
/* How many it has let go without knowing that their change can be read. */
size_t gate_overdue_keys(const struct gate *gate);
