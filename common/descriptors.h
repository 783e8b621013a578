#pragma once

#include "common/error.h"

/* Lifts the process's soft limit on open files to the hard one. Never call it from the library. */
void descriptors_raise_limit(void);

/* Whether `count` more files could be opened now. For use before calls into libraries that end the process,
 * or go on half working, when they get none. */
MUST_CHECK bool descriptors_check_spare(int count, struct error *error);

/* Says that a call which opens a descriptor has failed with this errno, and which limit to raise, and counts
 * that. */
void descriptors_explain(int failure, struct error *error);
