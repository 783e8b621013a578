#pragma once

#include "worker/engine/redis/node.h"

/* Makes each delete revoke the leases that its keys have in a lease table (docs/scripts.md).
 *
 * Every delete removes either its keys' fields or the whole table, so safety rests on no state. The whole
 * table costs one word however many the keys, but revokes other keys' leases too: it is chosen only while no
 * table has lately been found. */

/* Sends an OP_DELETE. */
void revocation_send_delete(struct node *node, struct delete_op *op, bool is_cluster, struct arena *arena);

/* Takes the reply to that. True if the op must be sent again for its next step, as when a migration has
 * parted the table from the keys. Otherwise the reply is the op's. */
bool revocation_needs_step(struct delete_op *op, const redisReply *reply, bool is_cluster);

struct sweep_revocation {
    bool *has_failed;   /* set if a lease may have stayed */
    bool avoids_script; /* since Redis has refused it */
};

/* For a sweep, which can't find the keys that are still being loaded. Ahead of the node's next command, it
 * revokes at least the leases of the keys that match `pattern`, or all if that has no data. */
void revocation_send_for_node(struct node *node, bool is_cluster, struct text pattern,
                              struct sweep_revocation *revocation);
