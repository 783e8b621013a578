#include "tests/simulation/scheduler.h"

#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

enum { MOST_ALARMS = 1024, MOST_FIBERS = 64, STACK_SIZE = 256 * 1024, LOOK_MS = 50 };
enum { START_MS = 1000000, MOST_RINGS_AT_ONE_TIME = 100000 };

struct fiber {
    void *(*run)(void *context);
    void *context;
    struct alarm alarm;
    const void *subject;
    bool has_ended;
    struct place *place;
};

/* A stack, which fibers use one after another. */
struct place {
    ucontext_t registers;
    char *stack;
    struct fiber *fiber;
};

struct process *this_process;
int64_t time_now_ms;
struct arena schedule_arena;

static struct alarm *alarms[MOST_ALARMS];
static size_t alarm_count;
static uint64_t last_order;
static int64_t down_until_ms[SERVER_KINDS];

static struct place places[MOST_FIBERS];
static size_t place_count;
static struct fiber *this_fiber;
static ucontext_t main_registers;

void scheduler_begin(uint32_t seed)
{
    g_random_set_seed(seed); /* the product's back-offs draw from it too */
    time_now_ms = START_MS;
    memset(down_until_ms, 0, sizeof down_until_ms);
}

void scheduler_end(void)
{
    for (size_t i = 0; i < place_count; i++)
        g_assert(!places[i].fiber);
    alarm_count = 0;
    arena_reset(&schedule_arena);
}

int pick(int below)
{
    return g_random_int_range(0, below);
}

int pick_between(int least, int most)
{
    return least + pick(most - least + 1);
}

bool chance(int percent)
{
    return pick(100) < percent;
}

bool can_reach(enum server server)
{
    return time_now_ms >= down_until_ms[server] && !this_process->is_dead &&
           time_now_ms >= this_process->cut_off_until_ms[server];
}

void take_server_down(enum server server, int64_t duration_ms)
{
    down_until_ms[server] = time_now_ms + duration_ms;
}

struct alarm alarm_make(void (*ring)(void *context), void *context)
{
    return (struct alarm){.ring = ring, .context = context, .process = this_process};
}

void alarm_set(struct alarm *alarm, int64_t wait_ms)
{
    int64_t due_ms = time_now_ms + MAX(wait_ms, 0);
    if (alarm->order != 0 && alarm->due_ms <= due_ms)
        return;
    g_assert(alarm_count < MOST_ALARMS);
    if (alarm->order == 0)
        alarms[alarm_count++] = alarm;
    alarm->due_ms = due_ms;
    alarm->order = ++last_order;
}

void alarm_cancel(struct alarm *alarm)
{
    for (size_t i = 0; alarm->order != 0; i++) {
        if (alarms[i] == alarm) {
            alarms[i] = alarms[--alarm_count];
            alarm->order = 0;
        }
    }
}

void call_later(int64_t wait_ms, void (*call)(void *context), void *context)
{
    struct alarm *alarm = ARENA_NEW(&schedule_arena, struct alarm, 1);
    *alarm = (struct alarm){.ring = call, .context = context};
    alarm_set(alarm, wait_ms);
}

/* AddressSanitizer has to be told of each change of stack. */
static void switch_stacks(ucontext_t *from, const ucontext_t *to, const char *stack)
{
#ifdef __SANITIZE_ADDRESS__
    static const void *main_stack;
    static size_t main_size;
    void *saved = NULL;
    if (from) {
        __sanitizer_start_switch_fiber(&saved, stack ? stack : main_stack, stack ? STACK_SIZE : main_size);
        volatile bool is_back = false; /* the sanitizer's swapcontext is slow, and warns */
        getcontext(from);
        if (!is_back) {
            is_back = true;
            setcontext(to);
        }
    }
    __sanitizer_finish_switch_fiber(saved, stack ? NULL : &main_stack, stack ? NULL : &main_size);
#else
    (void)stack;
    if (from)
        swapcontext(from, to);
#endif
}

static void run_fibers(void)
{
    switch_stacks(NULL, NULL, NULL);
    for (struct place *place = this_fiber->place;; switch_stacks(&place->registers, &main_registers, NULL)) {
        place->fiber->run(place->fiber->context);
        place->fiber->has_ended = true;
        fibers_wake(g_steal_pointer(&place->fiber));
    }
}

static void resume(void *fiber)
{
    this_fiber = fiber;
    switch_stacks(&main_registers, &this_fiber->place->registers, this_fiber->place->stack);
    this_fiber = NULL;
}

static struct place *add_place(void)
{
    g_assert(place_count < MOST_FIBERS);
    struct place *place = &places[place_count++];
    place->stack = g_malloc(STACK_SIZE);
    getcontext(&place->registers);
    place->registers.uc_stack = (stack_t){.ss_sp = place->stack, .ss_size = STACK_SIZE};
    makecontext(&place->registers, run_fibers, 0);
    return place;
}

struct fiber *fiber_start(void *(*run)(void *context), void *context)
{
    size_t index = 0;
    while (index < place_count && places[index].fiber)
        index++;
    struct fiber *fiber = ARENA_NEW(&schedule_arena, struct fiber, 1);
    *fiber = (struct fiber){.run = run,
                            .context = context,
                            .alarm = alarm_make(resume, fiber),
                            .place = index < place_count ? &places[index] : add_place()};
    fiber->place->fiber = fiber;
    alarm_set(&fiber->alarm, 0);
    return fiber;
}

void fiber_join(struct fiber *fiber)
{
    while (!fiber->has_ended)
        fiber_wait(fiber, INT32_MAX);
}

void fiber_wait(const void *subject, int64_t wait_ms)
{
    struct fiber *fiber = this_fiber;
    fiber->subject = subject;
    alarm_set(&fiber->alarm, wait_ms);
    switch_stacks(&fiber->place->registers, &main_registers, NULL);
    fiber->subject = NULL;
}

void fibers_wake(const void *subject)
{
    for (size_t i = 0; i < place_count; i++) {
        if (places[i].fiber && places[i].fiber->subject == subject)
            alarm_set(&places[i].fiber->alarm, 0);
    }
}

static int64_t ring_time_ms(const struct alarm *alarm)
{
    return alarm->process ? MAX(alarm->due_ms, alarm->process->frozen_until_ms) : alarm->due_ms;
}

static struct alarm *next_alarm(int64_t until_ms)
{
    struct alarm *next = NULL;
    int64_t next_ms = until_ms + 1;
    for (size_t i = 0; i < alarm_count; i++) {
        int64_t time_ms = ring_time_ms(alarms[i]);
        if (time_ms < next_ms || (next && time_ms == next_ms && alarms[i]->order < next->order)) {
            next = alarms[i];
            next_ms = time_ms;
        }
    }
    return next;
}

void run_for(int64_t duration_ms)
{
    int64_t until_ms = time_now_ms + duration_ms;
    int rings = 0;
    for (struct alarm *alarm; (alarm = next_alarm(until_ms));) {
        rings = ring_time_ms(alarm) > time_now_ms ? 0 : rings + 1;
        g_assert(rings < MOST_RINGS_AT_ONE_TIME);
        time_now_ms = MAX(time_now_ms, ring_time_ms(alarm));
        alarm_cancel(alarm);
        this_process = alarm->process;
        alarm->ring(alarm->context);
    }
    this_process = NULL;
    time_now_ms = until_ms;
}

bool run_until(bool (*is_reached)(void), int64_t limit_ms)
{
    for (; limit_ms > 0 && !is_reached(); limit_ms -= LOOK_MS)
        run_for(LOOK_MS);
    return is_reached();
}
