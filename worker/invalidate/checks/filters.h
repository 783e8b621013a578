#pragma once

#include "worker/invalidate/checks/check.h"
#include "worker/rules/rule.h"

/* Reports the values of a column that its filters refuse, where the type has few. `column` is its index among
 * the rule's, and `subject` names it and its type. */
void filters_check_values(const struct rule *rule, size_t column, const struct column_type *type,
                          const char *subject, struct findings *findings);
