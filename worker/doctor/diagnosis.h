#pragma once

#include <cJSON.h>

/* What the doctor has to say of one node: a JSON object with its measurements, and the array `findings`. */

cJSON *diagnosis_new(const char *node);

/* `check` is a stable name for programs. A finding with `advice` is a warning; one with NULL is in order. */
void diagnosis_add(cJSON *diagnosis, const char *check, const char *advice, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Records that a check could not be made. */
void diagnosis_skip(cJSON *diagnosis, const char *check, const char *reason);
