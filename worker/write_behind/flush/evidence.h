/* Finds for a plan what it needs from MySQL, from further on in the WAL, and from Kafka. */
#pragma once

#include "worker/write_behind/flush_plan.h"
#include "worker/write_behind/write_state.h"

/* flush_plan_make, inside the transaction that holds the plan's checkpoints. */
MUST_CHECK bool evidence_make_plan(struct flush_plan *plan, size_t limit, const struct write_state *shared,
                                   struct mysql_connection *connection, struct error *error);
