#pragma once

#include "worker/write_behind/apply/write_batch.h"

/* Adds a row to cachewarden_dead_letters for each refused write, in source order. */
MUST_CHECK bool dead_letters_store(struct write_batch *batch);
