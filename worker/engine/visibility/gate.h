#pragma once

#include <event2/event.h>

#include "worker/config/configuration.h"
#include "worker/engine/pending/delete_op.h"
#include "worker/sources/source.h"

/* Holds ops after their first delete until the change can be read: on the MySQL primary, and then on the
 * listed replicas. One that waits too long is let go, but its offsets stay open as an overdue range, which
 * takes no memory: they are redone once the change can be read. */

struct gate_options {
    const struct change_source
        *source; /* NULL in a command, which waits for max_replica_wait and keeps no overdue ranges */
    /* The primary shows the op's changes. The gate keeps the op. */
    void (*shown)(void *context, const struct delete_op *op);
    void (*release)(void *context, struct delete_op *op, bool is_overdue);
    void *context;
};

struct gate *gate_new(struct event_base *base, const struct configuration *configuration,
                      const struct gate_options *options);
/* Before the source. Finishes the ops that it holds. NULL is allowed. */
void gate_free(struct gate *gate);

void gate_submit(struct gate *gate, struct delete_op *op);
/* How many it has let go without knowing that their change can be read. */
size_t gate_overdue_keys(const struct gate *gate);
