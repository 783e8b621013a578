#pragma once

#include "worker/config/configuration.h"

/* For `check`: the WAL's directory, the topics, the streams and the tables. It changes nothing. */
void write_behind_check(const struct configuration *configuration, struct findings *findings);
