/* Answers queries off the event loop, one round at a time. */
#pragma once

#include "worker/write_behind/kafka/partition_query.h"
#include "worker/write_behind/write_state.h"

/* `answered` is called on the loop, for each query. */
struct query_runner *query_runner_new(struct event_base *base, const struct kafka_settings *kafka,
                                      const char *group_id, struct write_state *shared,
                                      void (*answered)(void *context, const struct partition_query *query),
                                      void *context);
/* NULL is allowed. */
void query_runner_free(struct query_runner *runner);

bool query_runner_is_busy(const struct query_runner *runner);
/* Not while it is busy. The topic is copied. */
void query_runner_add(struct query_runner *runner, struct partition_query query);
/* Does nothing if none was added. */
void query_runner_start(struct query_runner *runner);
