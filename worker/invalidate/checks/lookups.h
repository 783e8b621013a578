#pragma once

#include "common/findings.h"
#include "common/mysql/catalog.h"
#include "worker/engine/lookups/reader.h"

struct lookup_check {
    const struct rule_settings *settings;
    struct mysql_connection *connection;
    struct lookup_reader *reader;
    struct findings *findings;
};

/* Reports what shows without a server: a * that was meant as a prefix, and a lookup that can't be batched. */
void lookups_check_rule(const struct rule *rule, struct findings *findings);

/* Reports a server whose rows may be older than the changes. `is_source` if they come from its own binlog. */
void lookups_check_server(const struct lookup_check *check, bool is_source);

/* Has MySQL plan the rule's lookup for a change of this table, and examines the tables that it reads. Returns
 * false only if the catalog can't be read. It blocks. */
MUST_CHECK bool lookups_check_table(const struct lookup_check *check, const struct rule *rule,
                                    const struct mysql_table *table, struct error *error);
