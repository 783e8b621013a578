#pragma once

#include "worker/write_behind/apply/write_batch.h"

/* Runs each of those writes as its own statement, still many to a request. This defines what a write means; a
 * run only gets to the same result sooner. */
MUST_CHECK bool one_by_one_apply(struct write_batch *batch, size_t start, size_t end);
