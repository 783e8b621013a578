/* Runs seeded schedules as a cmocka test, and explains those that break a promise. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/simulation/scheduler.h"

extern bool is_tracing;

void trace_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define trace(...) (is_tracing ? trace_line(__VA_ARGS__) : (void)0)

/* The schedule goes on to its end, and only its first report counts. */
void report_broken_promise(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Runs SCHEDULES of them, from the seed SEED on; both are environment variables. One that fails is run again,
 * to print its trace. A single schedule is always traced. */
void run_schedules(void (*run_one)(void));
/* Runs fewer, of a kind that has less variety. */
void run_schedules_in_part(void (*run_one)(void), uint32_t divisor);
/* Runs one that only a long run would meet. */
void run_rare_schedule(void (*run_one)(void), uint32_t seed);
