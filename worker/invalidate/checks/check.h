#pragma once

#include "worker/config/configuration.h"

/* Examines what invalidation needs of Kafka, Redis and MySQL, changing nothing. It blocks. */
void invalidate_check(const struct configuration *configuration, struct findings *findings);

/* Reports what would make the rules miss keys: tables that no topic feeds, tables and columns that don't
 * exist, unsuitable binlog settings and cascading foreign keys. It blocks. */
void rules_check(const struct configuration *configuration, struct findings *findings);

/* Tries what reading the binlog needs of MySQL, Redis and the disk, and changes nothing. It blocks. */
void binlog_source_check(const struct configuration *configuration, struct findings *findings);
