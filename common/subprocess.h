#pragma once

#include <stddef.h>

#include "common/error.h"

/* Runs a program, with no shell, and returns what it printed, for g_free. It blocks. NULL if the program
 * fails, prints more than `most_bytes` or outlasts `timeout_ms`; it is then killed with its children. Its
 * standard error is discarded, and no error quotes its output, since either may hold a secret. */
char *subprocess_capture(char *const *arguments, int timeout_ms, size_t most_bytes, struct error *error);
