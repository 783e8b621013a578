#pragma once

#include "common/arena.h"

/* Binary values as text. Each decoder gives the bytes, or no `data` if the text is not in its encoding. */

/* Standard base64, with its padding. */
bool bytes_is_base64(struct text text);
struct text bytes_from_base64(struct text text, struct arena *arena);
struct text bytes_from_hex(struct text text, struct arena *arena);

/* Writes two lower-case digits for each byte, and returns the end. */
char *bytes_put_hex(char *out, struct text bytes);
struct text bytes_to_hex(struct text bytes, struct arena *arena);
