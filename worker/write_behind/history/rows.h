/* A source's history as rows of cachewarden_checkpoints, which every account may already write and which
 * earlier releases pass over, since they have no position. docs/internals/write-behind.md describes them. */
#pragma once

#include "common/mysql/connection.h"
#include "worker/write_behind/history/history.h"

#define CHECKPOINTS_TABLE "cachewarden_checkpoints"

/* The caller frees it with g_free. It sorts after the sources, so a locking read reaches it after them. */
char *history_rows_head_name(const char *source);

/* Brings the history up to the checkpoint, asking MySQL only if it has changed. */
MUST_CHECK bool history_rows_load(struct mysql_connection *connection, const char *source,
                                  const struct history_head *head, const struct position *checkpoint,
                                  struct history *history, struct error *error);

/* Adds to history->lists those that have a place between two major numbers. */
MUST_CHECK bool history_rows_fetch_lists(struct mysql_connection *connection, const char *source,
                                         uint64_t low, uint64_t high, struct history *history,
                                         struct error *error);

/* Appends the statements that store what has changed, sending some ahead if they grow long, and gives the
 * history a new stamp. */
MUST_CHECK bool history_rows_store(struct mysql_connection *connection, const char *source,
                                   struct history *history, GString *sql, struct error *error);
