#include "worker/rules/unswept.h"

#include <stdatomic.h>
#include <stddef.h>

#include "common/clock.h"
#include "common/problems.h"

#define KIND "keys_unswept"

enum { LASTING_MS = 60 * 60 * 1000 };

static _Atomic int64_t ends_at_ms; /* 0 if there is none */

void unswept_report(const char *subject, const char *reason)
{
    problem_raise(KIND, subject, "keys of %s may be stale until they expire or you clear them: %s", subject,
                  reason);
    ends_at_ms = clock_monotonic_ms() + LASTING_MS;
}

void unswept_expire(int64_t now_ms)
{
    if (ends_at_ms == 0 || now_ms < ends_at_ms)
        return;
    ends_at_ms = 0;
    problem_clear(KIND, NULL);
}
