/* The report of `wal inspect`. */
#pragma once

#include "common/error.h"

enum wal_report { WAL_REPORT_TEXT, WAL_REPORT_JSON, WAL_REPORT_MESSAGES };

/* Prints to stdout. Takes no lock. Fails if the WAL can't be read or is damaged; a torn tail is no failure.
 */
MUST_CHECK bool wal_inspect(const char *path, enum wal_report report, struct error *error);
