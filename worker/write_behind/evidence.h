/* Finds for a plan what it needs from MySQL, from further on in the WAL, and from Kafka. */
#pragma once

#include "worker/write_behind/ledger.h"
#include "worker/write_behind/plan.h"

/* plan_make, inside the transaction that holds the plan's checkpoints. */
MUST_CHECK bool evidence_make_plan(struct plan *plan, size_t limit, const struct ledger *ledger,
                                   struct mysql_connection *connection, struct error *error);
