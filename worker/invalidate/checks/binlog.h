#pragma once

#include "common/findings.h"
#include "common/mysql/catalog.h"
#include "worker/invalidate/checks/topic_survey.h"
#include "worker/rules/rule.h"

/* The server's settings that keep rows or columns from those who read its binlog. */
struct binlog {
    bool is_read_by_worker, is_read_by_producers; /* set by the caller */
    struct mysql_result variables;
    bool has_other_writers; /* it is a replica, or a member of a cluster */
    bool is_read_only;
    bool knows_filters;
    const char *only_databases, *ignored_databases; /* with commas between */
};

MUST_CHECK bool binlog_read(struct binlog *binlog, struct mysql_connection *connection, struct arena *arena,
                            struct error *error);

/* Producers are judged by those that the survey met, or by the least able if it met none. */
void binlog_check(const struct binlog *binlog, const struct topic_survey *survey, struct findings *findings);
void binlog_check_table(const struct binlog *binlog, const struct topic_survey *survey,
                        const struct rule *rule, const struct mysql_table *table, struct findings *findings);
