#pragma once

#include "common/findings.h"
#include "common/mysql/catalog.h"
#include "worker/invalidate/checks/topic_survey.h"
#include "worker/rules/foreign_keys.h"

/* Reports the rules whose tables no subscribed topic feeds, and topics that can't be read. `tables` lists
 * MySQL's, or is NULL. It does no I/O. */
void feeds_check(const struct rule_settings *settings, const struct topic_survey *survey,
                 const struct mysql_table_names *tables, const struct foreign_keys *keys,
                 struct findings *findings);
