#pragma once

#include "worker/bloom/settings.h"

/* Builds one filter and keeps it current, on a thread of its own, whenever no other instance does. */
struct keeper;

/* NULL on failure. In a dry run it only stands by. */
struct keeper *keeper_start(const struct bloom_filter *filter, const struct configuration *configuration,
                            bool dry_run, struct error *error);
/* Asks the thread to end; keeper_free waits for it. */
void keeper_stop(struct keeper *keeper);
void keeper_free(struct keeper *keeper);

/* From any thread. */
void keeper_describe(struct keeper *keeper, cJSON *status);
