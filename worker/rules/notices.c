#include "worker/rules/notices.h"

#include "common/log.h"

METRIC(hidden_metric, METRIC_COUNTER, "invalidate_hidden_changes_total",
       "Change events that did not tell all that changed, so that keys may be stale. `kind` is `statement`, "
       "`no_old_row`, `truncate` or `lost_value`.",
       "kind");
METRIC(guessed_metric, METRIC_COUNTER, "invalidate_guessed_types_total",
       "Change events whose keys were made without a column's full type. `certainty` is `likely` for one "
       "reading, `ambiguous` if several were deleted, or `doubtful` if the right one may be missing.",
       "certainty");

static const struct {
    struct metric *metric;
    const char *label;
    const char *message;
} kinds[NOTICE_COUNT] = {
    [NOTICE_STATEMENT] =
        {&hidden_metric, "statement",
         "rows were changed by a statement that the binlog holds only as SQL, so their keys are "
         "unknown; set binlog_format=ROW"},
    [NOTICE_NO_OLD_ROW] = {&hidden_metric, "no_old_row",
                           "an update came without the old row, so a key made from an old value stays; set "
                           "binlog_row_image=FULL, and don't flatten the events"},
    [NOTICE_NOT_SWEPT] = {&hidden_metric, "truncate",
                          "truncated, dropped or renamed; its keys stay, because of `on_truncate: report`"},
    [NOTICE_LOST_VALUE] =
        {&hidden_metric, "lost_value",
         "can't be read from the binlog, so each such change sweeps all the keys that use it"},
    [NOTICE_DOUBTFUL_VALUE] = {&guessed_metric, "doubtful", "may give a wrong key"},
    [NOTICE_AMBIGUOUS_VALUE] = {&guessed_metric, "ambiguous",
                                "has a value that can be decoded in several ways, so every likely key is "
                                "deleted; to delete exactly the right key, give its type under the rule's "
                                "`columns` or configure `mysql`, and describe the producer under `topics`"},
    [NOTICE_UNTYPED_VALUE] =
        {&guessed_metric, "likely",
         "has no known type and is used as it comes, so its keys stay stale if it has ZEROFILL, is an ENUM's "
         "position, or has lost zeros; give its type under the rule's `columns`, or configure `mysql`"},
    [NOTICE_UNDECLARED_NUMBER] =
        {NULL, NULL,
         "is a number, and Debezium's schema doesn't show ZEROFILL; if the column has it, its keys stay "
         "stale; give its type under the rule's `columns`, or configure `mysql`"},
    [NOTICE_UNTYPED_NULL] = {NULL, NULL,
                             "came as NULL, which is also how Debezium sends a zero date, whose key would "
                             "stay stale; give its type under the rule's `columns`, or configure `mysql`"},
};

void notices_start(struct notices *notices)
{
    for (size_t i = 0; i < NOTICE_COUNT; i++)
        notices->series[i] = kinds[i].metric ? metric_series(kinds[i].metric, kinds[i].label) : NULL;
}

void notices_report(const struct notices *notices, enum notice notice, struct table_plan *plan,
                    struct text column, const char *reason)
{
    if (notices->series[notice])
        series_add(notices->series[notice], 1);
    if (plan->notices_logged & 1U << notice && notice != NOTICE_NOT_SWEPT)
        return;
    plan->notices_logged |= 1U << notice;
    log_write(notice >= NOTICE_AMBIGUOUS_VALUE ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "%s.%s: %.*s%s%s%s%s",
              plan->database.data, plan->table.size > 0 ? plan->table.data : "*", TEXT_FORMAT(column),
              column.size > 0 ? " " : "", kinds[notice].message, reason ? ": " : "", reason ? reason : "");
}

void notices_report_value(const struct notices *notices, enum value_certainty certainty,
                          struct table_plan *plan, struct text column, const char *doubt)
{
    static const enum notice by_certainty[] = {[VALUE_LIKELY] = NOTICE_UNTYPED_VALUE,
                                               [VALUE_AMBIGUOUS] = NOTICE_AMBIGUOUS_VALUE,
                                               [VALUE_DOUBTFUL] = NOTICE_DOUBTFUL_VALUE};
    if (certainty != VALUE_CERTAIN)
        notices_report(notices, by_certainty[certainty], plan, column, doubt);
}
