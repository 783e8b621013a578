#pragma once

#include "common/arena.h"

/* Replaces text in one of MySQL's character sets with what a utf8mb4 client is sent for it. Binary text
 * stays. False if that isn't sure. */
bool character_set_to_utf8(const char *name, struct text *text, struct arena *arena);
