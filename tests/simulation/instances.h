/* The instances of one part of the service, started and stopped as the service does it. */
#pragma once

#include "tests/simulation/schedules.h"
#include "worker/config/configuration.h"

enum { INSTANCES = 3 };

/* Each schedule allows some of the faults. A test numbers its own from FIRST_OWN_FAULT on. */
enum { CRASHES = 1 << 0, FREEZES = 1 << 1, OUTAGES = 1 << 2, FIRST_OWN_FAULT = 1 << 3 };

extern unsigned allowed_faults;

/* Loads each text once. */
const struct configuration *configuration_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* `configure` gives each instance's configuration. Some of them start at once. */
void instances_begin(const char *part, const struct configuration *(*configure)(int instance));
/* Starts, stops, kills, freezes or cuts off one of them, or takes a server down, as far as is allowed. */
void instances_disturb(void);
/* Sees to it that at least that many run. What is frozen or cut off recovers by itself. */
void instances_keep_running(int count);
void instances_stop_all(void);
