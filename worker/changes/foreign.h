#pragma once

#include "common/error.h"
#include "common/text.h"

/* If the bytes are an encoding that is known but can't be read, such as Avro, sets an error that names it and
 * the producer setting that mends it, and returns true. */
bool foreign_encoding_recognise(struct text bytes, struct error *error);

/* Sets an error that shows the first bytes in hex, and returns false. */
bool foreign_encoding_refuse(struct text bytes, const char *expected, struct error *error);
