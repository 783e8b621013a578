#pragma once

#include "common/log.h"

/* Collects what is logged between the two calls. */
void start_capture(enum log_format format);
const char *end_capture(void);

void assert_matches(const char *text, const char *pattern);
