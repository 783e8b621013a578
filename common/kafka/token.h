#pragma once

#include <stdint.h>

#include "common/error.h"

/* The OAUTHBEARER tokens that kafka.token_command prints. No error quotes one. */

struct kafka_token {
    char *value;        /* for g_free */
    int64_t expires_ms; /* by the wall clock */
};

/* Reads a bare token, or an OAuth token response: {"access_token": "...", "expires_in": 900}. */
MUST_CHECK bool kafka_token_parse(const char *output, int64_t now_ms, struct kafka_token *token,
                                  struct error *error);

/* Runs the command, unless an outcome of it is still fresh, so that a process's clients share one run. It
 * blocks, and is safe from any thread. */
MUST_CHECK bool kafka_token_get(const char *command, struct kafka_token *token, struct error *error);

/* A `check` for the setting. */
bool kafka_token_check_command(const char *command, struct error *error);
