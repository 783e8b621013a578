#include "tests/simulation/schedules.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { DEFAULT_SCHEDULES = 100 };

bool is_tracing;
static char *broken_promise;
static char seed_line[32];

void trace_line(const char *format, ...)
{
    printf("%8.3f %-6s ", (double)(time_now_ms % 1000000) / 1000, this_process ? this_process->name : "");
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
}

void report_broken_promise(const char *format, ...)
{
    if (broken_promise)
        return;
    va_list arguments;
    va_start(arguments, format);
    broken_promise = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    trace("BROKEN: %s", broken_promise);
}

/* For a failed assertion in the product. */
static void name_seed(int signal_number)
{
    (void)signal_number;
    if (write(STDERR_FILENO, seed_line, strlen(seed_line)) < 0)
        _exit(1);
}

static void run_seed(void (*run_one)(void), uint32_t seed)
{
    g_snprintf(seed_line, sizeof seed_line, "SEED=%u\n", seed);
    g_clear_pointer(&broken_promise, g_free);
    scheduler_begin(seed);
    run_one();
    scheduler_end();
}

static uint32_t number_from(const char *variable, uint32_t fallback)
{
    const char *text = g_getenv(variable);
    return text && *text ? (uint32_t)g_ascii_strtoull(text, NULL, 10) : fallback;
}

void run_schedules_in_part(void (*run_one)(void), uint32_t divisor)
{
    uint32_t first = number_from("SEED", 1), count = number_from("SCHEDULES", DEFAULT_SCHEDULES);
    count = (count + divisor - 1) / divisor;
    unsigned failures = 0;
    signal(SIGABRT, name_seed);
    for (uint32_t seed = first; seed < first + count; seed++) {
        is_tracing = count == 1;
        run_seed(run_one, seed);
        if (!broken_promise)
            continue;
        if (failures++ == 0 && !is_tracing) {
            is_tracing = true;
            run_seed(run_one, seed);
        }
        printf("SEED=%u: %s\n", seed, broken_promise);
    }
    if (failures > 0)
        fail_msg("%u of %u schedules broke a promise", failures, count);
}

void run_schedules(void (*run_one)(void))
{
    run_schedules_in_part(run_one, 1);
}

void run_rare_schedule(void (*run_one)(void), uint32_t seed)
{
    is_tracing = false;
    run_seed(run_one, seed);
    if (broken_promise)
        fail_msg("%s", broken_promise);
}
