#pragma once

#include <cJSON.h>
#include <glib.h>

/* Lays a status out for a person: first what needs attention, then each section. It goes by the shape and
 * the units in the names, so a part can add members freely. */
void status_page_render(const cJSON *status, GString *out);
