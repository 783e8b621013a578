#pragma once

#include <glib.h>

#include "common/text.h"

/* Appends UTF-8 text as a JSON string, escaped as MySQL does it. Unlike cJSON, it takes NUL characters. */
void json_text_append_string(GString *out, struct text text);
