#pragma once

#include "common/findings.h"
#include "common/mysql/catalog.h"
#include "worker/rules/rule.h"
#include "worker/rules/select_names.h"

/* What a lookup reads, with its views opened. */
struct lookup_path {
    const struct rule *rule;
    const struct column_type *types; /* for each of the rule's columns */
    struct select_names names;
    GArray *tables; /* of struct mysql_table, for each named one; no columns for a view or a hidden table */
};

/* Both do no I/O. The first reports tables whose changes no rule would notice. */
void lookup_path_check_rules(const struct lookup_path *path, const struct rule_settings *settings,
                             struct findings *findings);
/* `plan` is EXPLAIN's table. */
void lookup_path_check_plan(const struct lookup_path *path, const struct mysql_result *plan,
                            struct findings *findings);
