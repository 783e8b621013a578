#pragma once

#include <cJSON.h>

#include "common/text.h"

/* JSON that commands print. */

/* Bytes that aren't UTF-8 are replaced. */
void json_add_string(cJSON *object, const char *name, const char *string);
/* Adds them as text, or else in base64 as the member `name`_base64. */
void json_add_bytes(cJSON *object, const char *name, struct text bytes);

/* Each prints it on standard output, and deletes it. */
void json_print(cJSON *json);
void json_print_line(cJSON *json);

static inline cJSON *json_append_object(cJSON *array)
{
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}
