#pragma once

#include <hiredis.h>

#include "client/cachewarden.h"
#include "common/error.h"

/* A value's bytes are shared by counting references, and never change. */

/* Makes a string reply, or such an element of one, the value. It leaves NULL in its place. */
void value_take(struct cachewarden_value *value, redisReply **string, enum cachewarden_source source);
/* Another reference to the same bytes, if there are any. */
struct cachewarden_value value_share(const struct cachewarden_value *value, enum cachewarden_source source);

/* Calls the application. Returns OK with bytes in the value, or else ABSENT or FAILED with none. */
enum cachewarden_status value_produce(cachewarden_loader *produce, void *context,
                                      struct cachewarden_value *value, struct error *error);
