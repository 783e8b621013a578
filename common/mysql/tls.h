#pragma once

#include <mysql.h>

#include "common/mysql/settings.h"

/* Makes either client library keep to the settings' TLS mode. Left alone, each may use TLS without verifying,
 * or fall back to plain text. */

/* Once, after the library has started. */
void mysql_tls_start(void);

/* Around mysql_real_connect, on its thread. */
void mysql_tls_begin_login(MYSQL *handle, const struct mysql_settings *settings);
void mysql_tls_end_login(void);
