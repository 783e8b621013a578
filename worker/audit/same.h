#pragma once

#include "common/json/json.h"

/* True if the bytes are equal, or both are JSON with the same content: an application and MySQL space and
 * order their JSON differently. Each value needs a parser of its own. */
bool values_are_same(struct json_parser *const parsers[2], struct text left, struct text right);
