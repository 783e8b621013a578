/* Tells what a statement in the binlog does to rows and transactions. ddl.h tells what it does to tables. */
#pragma once

#include "common/arena.h"

enum statement_kind {
    STATEMENT_OTHER,
    STATEMENT_BEGIN,
    STATEMENT_XA_START,
    STATEMENT_XA_END,
    STATEMENT_XA_COMMIT,
    STATEMENT_XA_ROLLBACK,
    STATEMENT_GRANT,
    STATEMENT_WRITE, /* it changed rows, and they are not logged */
    STATEMENT_CALL,  /* the same, in tables that it doesn't name */
};

/* For the XA statements, `xid` is the transaction's id as the server writes it. */
enum statement_kind statement_classify(struct text sql, struct text *xid);

/* Visits each table that a write names and may change. `database` is its default. False if it may have
 * missed one. */
bool statement_visit_targets(struct text sql, struct text database,
                             void (*visit)(void *context, struct text database, struct text table),
                             void *context);

/* False only if all that a write calls are common functions of the server's own. */
bool statement_may_call_function(struct text sql);
