#pragma once

#include "common/redis/link.h"

/* Looks through one server, with SCAN, for a key that starts with `prefix` and is not `except`.
 *
 * `done` is called once, with the key or NULL. `is_cut_short` says that the server went away first; one that
 * refuses SCAN has no such key. */
void key_search_start(struct redis_link *link, const char *prefix, const char *except,
                      void (*done)(void *context, const char *key, bool is_cut_short), void *context);
