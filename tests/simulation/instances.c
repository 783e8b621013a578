#include "tests/simulation/instances.h"

#include <glib/gstdio.h>
#include <unistd.h>

enum { SHUTDOWN_MS = 3000, LONGEST_FAULT_MS = 4000 };

static struct instance {
    struct process *process; /* NULL while it is down */
    void *running;
    bool is_stopping;
} instances[INSTANCES];

unsigned allowed_faults;
static const struct part *part;
static const struct configuration *(*configuration_for)(int instance);

static const struct configuration *load(const char *text)
{
    g_autofree char *path = NULL;
    struct error error;
    close(g_file_open_tmp(NULL, &path, NULL));
    assert_true(g_file_set_contents(path, text, -1, NULL));
    const struct configuration *configuration = configuration_load(path, &error);
    g_unlink(path);
    if (!configuration)
        fail_msg("%s", error.message);
    return configuration;
}

const struct configuration *configuration_of(const char *format, ...)
{
    static GHashTable *loaded;
    loaded = loaded ? loaded : g_hash_table_new(g_str_hash, g_str_equal);
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (!g_hash_table_contains(loaded, text))
        g_hash_table_insert(loaded, g_strdup(text), (void *)load(text));
    return g_hash_table_lookup(loaded, text);
}

static void start(struct instance *instance)
{
    struct error error;
    *instance = (struct instance){.process = ARENA_NEW(&schedule_arena, struct process, 1)};
    this_process = instance->process;
    this_process->name[0] = (char)('A' + (instance - instances));
    trace("starts");
    instance->running = part->start(configuration_for((int)(instance - instances)), false, &error);
    g_assert(instance->running);
}

static void *run_stop(void *context)
{
    struct instance *instance = context;
    part->stop(instance->running, time_now_ms + (this_process->is_dead ? 0 : SHUTDOWN_MS));
    instance->process = NULL;
    return NULL;
}

static void stop(struct instance *instance, bool is_killed)
{
    this_process = instance->process;
    trace("%s", is_killed ? "is killed" : "is told to stop");
    this_process->is_dead |= is_killed;
    this_process->frozen_until_ms = is_killed ? 0 : this_process->frozen_until_ms;
    if (!instance->is_stopping)
        fiber_start(run_stop, instance);
    instance->is_stopping = true;
}

void instances_begin(const char *part_name, const struct configuration *(*configure)(int instance))
{
    for (size_t i = 0; parts_all()[i]; i++)
        part = strcmp(parts_all()[i]->name, part_name) == 0 ? parts_all()[i] : part;
    configuration_for = configure;
    instances_keep_running(pick_between(1, 2));
}

void instances_disturb(void)
{
    static const char *const names[] = {"Kafka", "Redis", "MySQL"};
    struct instance *instance = &instances[pick(INSTANCES)];
    enum server server = pick(SERVER_KINDS);
    int choice = pick(10), duration_ms = pick_between(1, chance(50) ? 300 : LONGEST_FAULT_MS);
    this_process = instance->process;
    if (!instance->process) {
        start(instance);
    } else if (choice < 1) {
        stop(instance, false);
    } else if (choice < 4 && allowed_faults & CRASHES) {
        stop(instance, true);
    } else if (choice < 6 && allowed_faults & FREEZES && !this_process->is_dead) {
        trace("freezes for %d ms", duration_ms);
        this_process->frozen_until_ms = time_now_ms + duration_ms;
    } else if (choice < 9 && allowed_faults & OUTAGES) {
        trace("can't reach %s for %d ms", names[server], duration_ms);
        this_process->cut_off_until_ms[server] = time_now_ms + duration_ms;
    } else if (allowed_faults & OUTAGES) {
        this_process = NULL;
        trace("%s is down for %d ms", names[server], duration_ms);
        take_server_down(server, duration_ms);
    }
    this_process = NULL;
}

static bool is_none_stopping(void)
{
    for (struct instance *instance = instances; instance < instances + INSTANCES; instance++) {
        if (instance->process && instance->is_stopping)
            return false;
    }
    return true;
}

static void await_stops(void)
{
    if (!run_until(is_none_stopping, 10 * (SHUTDOWN_MS + LONGEST_FAULT_MS)))
        g_error("an instance doesn't stop");
}

void instances_keep_running(int count)
{
    await_stops();
    for (size_t i = 0; i < INSTANCES; i++)
        count -= instances[i].process != NULL;
    for (int i = pick(INSTANCES); count > 0; i = (i + 1) % INSTANCES) {
        if (!instances[i].process) {
            start(&instances[i]);
            count--;
        }
    }
    this_process = NULL;
}

void instances_stop_all(void)
{
    for (struct instance *instance = instances; instance < instances + INSTANCES; instance++) {
        if (instance->process)
            stop(instance, false);
    }
    await_stops();
}
