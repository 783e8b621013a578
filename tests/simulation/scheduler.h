/* Simulated time, and everything that waits for it. It all runs on one thread, in an order that follows from
 * the seed alone. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "common/arena.h"

enum server { SERVER_KAFKA, SERVER_REDIS, SERVER_MYSQL, SERVER_KINDS };

/* What alarms and fibers belong to. Those of the servers and of the test itself have none. */
struct process {
    char name[8];
    bool is_dead; /* it runs on only to free its memory, and reaches nothing */
    int64_t frozen_until_ms;
    int64_t cut_off_until_ms[SERVER_KINDS];
};

extern struct process *this_process;
extern int64_t time_now_ms;
extern struct arena schedule_arena; /* lasts until the end of the schedule */

void scheduler_begin(uint32_t seed);
/* Every fiber must have ended. */
void scheduler_end(void);

int pick(int below);
int pick_between(int least, int most);
bool chance(int percent);

/* Whether the process in hand can. */
bool can_reach(enum server server);
void take_server_down(enum server server, int64_t duration_ms);

struct alarm {
    void (*ring)(void *context);
    void *context;
    struct process *process;
    int64_t due_ms;
    uint64_t order; /* 0 unless it is set */
};

struct alarm alarm_make(void (*ring)(void *context), void *context);
/* Leaves it as it is if it rings sooner. */
void alarm_set(struct alarm *alarm, int64_t wait_ms);
void alarm_cancel(struct alarm *alarm);
/* An alarm of no process, which can't be cancelled. */
void call_later(int64_t wait_ms, void (*call)(void *context), void *context);

/* Stands for a thread, which gives way only where it would block. */
struct fiber *fiber_start(void *(*run)(void *context), void *context);
void fiber_join(struct fiber *fiber);
/* On a fiber: waits until that long has passed, or until fibers_wake is given the subject. */
void fiber_wait(const void *subject, int64_t wait_ms);
void fibers_wake(const void *subject);

/* These two are for the test itself. The second returns whether the condition came true in time. */
void run_for(int64_t duration_ms);
bool run_until(bool (*is_reached)(void), int64_t limit_ms);
