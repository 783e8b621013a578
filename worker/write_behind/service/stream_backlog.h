#pragma once

#include "worker/session/session.h"

/* A key whose writes go behind, by write.lua or reserve.lua, differs from MySQL because it is newer. So this
 * waits until MySQL has all that the configuration's write streams hold now, and fails if that takes more
 * than a few flushes. */
MUST_CHECK bool backlog_await(struct session *session, struct error *error);
