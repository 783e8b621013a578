#pragma once

#include "worker/config/configuration.h"

/* Examines what invalidation needs of Kafka, Redis and MySQL, changing nothing. It blocks. */
void invalidate_check(const struct configuration *configuration, struct findings *findings);
