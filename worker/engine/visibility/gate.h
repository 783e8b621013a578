/* Holds ops after their first delete until the change can be read: on the MySQL primary, and then on the
 * listed replicas. One that waits too long is let go, but its offsets stay open as an overdue range, which
 * takes no memory: they are redone once the change can be read. No I/O, and times are monotonic. */
#pragma once

#include "worker/engine/pending/delete_op.h"

/* Every change that was sent before each of these times can be read. */
struct visibility {
    /* These two leave out the rows of long XA transactions. */
    int64_t on_primary_ms;
    int64_t everywhere_ms; /* on the replicas too */
    int64_t settled_ms;    /* on the primary and the replicas, with no exception */
};

/* The offsets of one partition that are owed another delete. */
struct overdue_range {
    struct pending_range *oldest; /* held */
    int64_t until;
    bool has_gap; /* which may cover no offsets, so that reading them again wouldn't find it */
};

/* Zeroed apart from the first two members, it is empty. */
struct gate {
    int64_t longest_wait_ms;
    bool keeps_overdue_ranges; /* a command doesn't, and so waits longer for the primary */
    size_t overdue_keys;       /* let go with no knowledge that their change can be read */
    /* These have the oldest first. */
    struct op_queue for_primary, for_replicas;
    GQueue groups;
    GQueue xa_groups; /* they may hold the rows of a long XA transaction, and are owed a delete at its end */
};

struct gate_actions {
    GPtrArray *shown;       /* ops whose changes the primary now shows; the caller makes the array */
    struct op_queue passed; /* their delay starts now */
    struct op_queue unseen, unreplicated; /* let go without the primary, and without the replicas */
    GQueue redos;                         /* of struct overdue_range, for overdue_range_free */
    bool wants_visibility;                /* of the changes sent until now */
};

void gate_submit(struct gate *gate, struct delete_op *op, int64_t now_ms);
void gate_step(struct gate *gate, const struct visibility *visibility, int64_t now_ms,
               struct gate_actions *actions);
/* INT64_MAX if nothing waits. */
int64_t gate_waiting_since_ms(const struct gate *gate);
/* Finishes the ops that it holds. */
void gate_clear(struct gate *gate);

void overdue_range_free(void *overdue);
