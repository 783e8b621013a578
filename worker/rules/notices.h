#pragma once

#include "common/metrics.h"
#include "worker/rules/table_rules.h"

/* Reports of what may leave a key stale although no message is at fault. */

enum notice {
    NOTICE_STATEMENT,
    NOTICE_NO_OLD_ROW,
    NOTICE_NOT_SWEPT,
    NOTICE_LOST_VALUE,
    NOTICE_DOUBTFUL_VALUE,
    NOTICE_AMBIGUOUS_VALUE, /* from here on, most keys are right, so they are no warnings */
    NOTICE_UNTYPED_VALUE,
    NOTICE_UNDECLARED_NUMBER,
    NOTICE_UNTYPED_NULL,
    NOTICE_COUNT,
};

struct notices {
    struct series *series[NOTICE_COUNT];
};

void notices_start(struct notices *notices);

/* Counts it, and logs it once for each table; a table that wasn't swept is logged each time. `column` may be
 * empty, and `reason` NULL. */
void notices_report(const struct notices *notices, enum notice notice, struct table_plan *plan,
                    struct text column, const char *reason);
/* The same for a value that was not certain. `doubt` may be NULL. */
void notices_report_value(const struct notices *notices, enum value_certainty certainty,
                          struct table_plan *plan, struct text column, const char *doubt);
