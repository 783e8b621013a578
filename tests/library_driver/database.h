#pragma once

#include "client/cachewarden.h"

/* The application's side: a pool of MySQL connections, shared by threads. */
void database_open(int port, const char *user, const char *password, const char *name);
void database_close(void);

typedef void database_reader(void *context, char **columns, const unsigned long *sizes);

/* Runs one or more statements, and passes on each row of their results. Returns OK or FAILED. */
enum cachewarden_status database_run(const char *sql, database_reader *read, void *context);
