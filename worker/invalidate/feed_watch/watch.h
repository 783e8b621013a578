#pragma once

#include <cJSON.h>

#include "worker/changes/arrivals.h"
#include "worker/config/configuration.h"
#include "worker/invalidate/feed_watch/sweeps.h"

/* Reports a feed that has gone silent, from a thread of its own: with `mysql`, each table that changed and
 * had no event; without, each topic whose heartbeats have stopped. It has a table swept if the feed goes on
 * without the missing event. */
struct feed_watch;
struct binlog_live;

/* The configuration must outlive it. Call it before the loop runs. One of `client` and `binlog` may be NULL.
 * In a dry run, or without a client, one instance reads every change, so it shares nothing through Redis. */
struct feed_watch *feed_watch_start(struct event_base *base, const struct configuration *configuration,
                                    rd_kafka_t *client, struct binlog_live *binlog,
                                    const struct engine *engine, bool dry_run);
/* Tells the other instances of the last events, so stop the reading first. `client` and `binlog` are not used
 * after it. */
void feed_watch_finish(struct feed_watch *watch);
/* Close the engine first. It may wait for an attempt to connect to MySQL. */
void feed_watch_free(struct feed_watch *watch);

/* Where the events that this instance reads must be noted. */
struct arrivals *feed_watch_arrivals(struct feed_watch *watch);

void feed_watch_reload(struct feed_watch *watch, const struct configuration *configuration);
void feed_watch_describe(struct feed_watch *watch, cJSON *status);
