#pragma once

#include "common/kafka/members.h"
#include "worker/config/configuration.h"

/* Keeps the notes of the group's members in the hash cachewarden:members:<group>. The configuration must
 * outlive the result. */
struct member_store member_store_in_redis(const struct configuration *configuration);
