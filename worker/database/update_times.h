#pragma once

#include "common/mysql/connection.h"
#include "worker/config/invalidate_settings.h"
#include "worker/database/table_feed.h"
#include "worker/rules/rule.h"

/* Asks MySQL when the watched tables last changed. It only reads, and its calls block. */
struct table_survey;

enum { SURVEY_MOST_TABLES = 50000 };

/* The tables of these rules, apart from the ignored ones. */
struct table_selection {
    const struct rule *rules;
    size_t rule_count;
    const struct feed_watch_settings *settings;
};

bool table_selection_has(const struct table_selection *selection, struct text database, struct text table);

struct surveyed_table {
    const char *name; /* "database.table" */
    size_t database_size;
    bool may_cascade; /* all its rules allow changes that have no events */
    struct table_sample sample;
};

/* What the selection names but the survey can't watch. */
struct survey_gap {
    const char *name;
    const char *reason;
    bool is_harmless; /* there is no such table */
};

struct survey_result {
    int64_t clock_offset_ms; /* MySQL's clock, less the monotonic one */
    int64_t taken_ms;        /* monotonic */
    int64_t cost_ms;
    GArray *tables; /* of struct surveyed_table */
    GArray *gaps;   /* of struct survey_gap */
    struct arena arena;
};

/* NULL is allowed. */
void survey_result_free(struct survey_result *result);

/* The connection, and what the selection points to, must outlive it. */
struct table_survey *table_survey_new(struct mysql_connection *connection, struct table_selection selection);
/* NULL is allowed. */
void table_survey_free(struct table_survey *survey);

/* The connection must be open. NULL on failure. */
struct survey_result *table_survey_take(struct table_survey *survey, struct error *error);
