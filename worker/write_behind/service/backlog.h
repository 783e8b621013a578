#pragma once

#include "worker/session/session.h"

/* A key whose writes go behind differs from MySQL because it is newer. So this waits until MySQL has all that
 * the configuration's streams and topics of writes hold now, and fails if that takes more than a few flushes.
 */
MUST_CHECK bool write_backlog_await(struct session *session, struct error *error);
