#pragma once

#include <stdint.h>

/* Reports suspect keys that no sweep will remove. Nothing shows when they have expired or been cleared, so
 * the problem ends an hour after the last report. */

/* `subject` is a rule, a topic or a Redis node, and `reason` says why its keys stay. */
void unswept_report(const char *subject, const char *reason);
/* Call it often, with the monotonic time. */
void unswept_expire(int64_t now_ms);
