#pragma once

#include "worker/changes/arrivals.h"
#include "worker/config/configuration.h"
#include "worker/database/update_times.h"

#define PROBLEM_SILENT_FEED "silent_feed"
#define PROBLEM_UNWATCHED_FEED "unwatched_feed"

/* What to look into when a table has changed and no event has followed. */
static inline const char *silent_feed_advice(bool is_from_binlog)
{
    return is_from_binlog
               ? "Check that the binlog is being read, that no binlog filter leaves the database out, and "
                 "that the change was not made with sql_log_bin=0 or by a cascade"
               : "Check that the connector is running and not behind, that it includes the table, that the "
                 "table's topic is read, and that the change was not made with sql_log_bin=0 or by a cascade";
}

/* Surveys tables again and again on a thread of its own, and knows MySQL's clock. The calls never block, and
 * are for one thread. */
struct table_poller;

/* `select` is called on the poller's thread, at first and after each reload. The configuration must outlive
 * the poller. */
struct table_poller *
table_poller_new(const struct configuration *configuration,
                 struct table_selection (*select)(const struct configuration *configuration, void *context),
                 void *context);
/* It may wait for an attempt to connect. NULL is allowed. */
void table_poller_free(struct table_poller *poller);
void table_poller_reload(struct table_poller *poller, const struct configuration *configuration);

/* The newest result, for survey_result_free, or NULL if there has been none since the last call. */
struct survey_result *table_poller_take(struct table_poller *poller);

/* Whether the first survey has ended, well or not. Until then MySQL's clock is taken for our own. */
bool table_poller_has_tried(const struct table_poller *poller);
/* Fails, with the cause, once the next result is later than this. */
MUST_CHECK bool table_poller_check(struct table_poller *poller, int64_t timeout_ms, struct error *error);

/* The time by MySQL's clock. */
int64_t table_poller_now_ms(const struct table_poller *poller);
/* An arrival by MySQL's clock. */
struct feed_record table_poller_date(const struct table_poller *poller, const struct arrival *arrival);
