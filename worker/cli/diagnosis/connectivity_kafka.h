#pragma once

#include "worker/cli/diagnosis/connectivity.h"

/* Logs in at the configured brokers, then at each address that the cluster advertises. */
void connectivity_try_kafka(const struct kafka_settings *settings, struct connectivity *connectivity);
