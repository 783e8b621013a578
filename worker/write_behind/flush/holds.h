/* Keeps a source whose next write can't be applied from delaying the others. Each function is for a flusher's
 * own thread, and takes the shared state's monitor unless it says otherwise. */
#pragma once

#include "worker/write_behind/flush/flush.h"
#include "worker/write_behind/flush_plan.h"

/* Sets aside the source of the plan's undecided entry, or else of its first write, until holds_retry. */
void holds_park(struct flush *flush, const struct flush_plan *plan, enum hold_kind kind, const char *reason);

/* After a flush gave up waiting for a lock. Its sources are tried one by one, and one that waits again moves
 * to the lane for lock waits, where it can wait longer and delays no ordinary write. */
void holds_note_lock_wait(struct flush *flush, const struct flush_plan *plan, const char *reason);

/* Inside the monitor, after a commit: releases the sources that got on. */
void holds_note_commit(struct flush *flush, const struct flush_plan *plan);

/* Goes back to the held sources, to try them again, and takes up those that other lanes have handed over. */
void holds_retry(struct flush *flush);

/* Whether a drain should wait for a held source. */
bool holds_will_pass(const struct flush *flush);
