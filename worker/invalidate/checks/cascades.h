#pragma once

#include "worker/invalidate/checks/check.h"
#include "worker/rules/foreign_keys.h"

/* Says what the cascades that the binlog omits will cost, and which of them the worker can't follow. */
void cascades_check(const struct rule_settings *settings, const struct foreign_keys *keys,
                    struct findings *findings);

/* Some frameworks give every foreign key ON UPDATE CASCADE, but nobody updates a generated id. */
bool cascades_are_idle(const struct table_link *links);
