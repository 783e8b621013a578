#pragma once

#include "worker/write_behind/apply/write_batch.h"

/* Finds out by experiment whether an error of unknown meaning, which a write's statement has just met,
 * follows that write's values. It does if the same statement with other values changes the same row, and if
 * in many further tries of both, that one always succeeds and the write always meets that error. Every try is
 * rolled back. Where no experiment is possible or safe, it goes by the kind of error.
 *
 * Returns MYSQL_FAILURE_ROW if so, a passing failure if one got in the way, and otherwise
 * MYSQL_FAILURE_OTHER. Only a passing failure replaces the batch's error. */
enum mysql_failure blame_find(struct write_batch *batch, size_t index, bool was_insert);
