#pragma once

#include "worker/invalidate/checks/check.h"
#include "worker/rules/foreign_keys.h"

/* Says what the cascades that the binlog omits will cost. */
void cascades_check(const struct rule_settings *settings, const struct foreign_keys *keys,
                    struct findings *findings);

/* Says which of them can't be followed by the account that has read `keys`. */
void cascades_check_account(const struct foreign_keys *keys, const struct mysql_settings *account,
                            struct findings *findings);

/* Some frameworks give every foreign key ON UPDATE CASCADE, but nobody updates a generated id. */
bool cascades_are_idle(const struct table_link *links);
