#pragma once

#include "worker/engine/redis/key_index.h"
#include "worker/engine/redis/sweeper.h"

/* Keeps a key_index up to date: one scan of each node, then the notices of CLIENT TRACKING. Whenever a notice
 * may have been missed, it empties the index and starts again.
 *
 * Notices are asynchronous, so the index can be trusted only after a sync. It then has every key that
 * existed, or had a lease in a lease table, when the sync began, and that still does. */
struct index_feed;

struct index_feed_events {
    void (*sync_began)(void *context);
    /* Also called, with false, when the feed breaks between syncs. */
    void (*sync_ended)(void *context, bool is_complete);
};

struct index_feed *index_feed_new(struct event_base *base, const struct redis_settings *redis,
                                  const struct sweeper_options *options, struct key_index *index,
                                  const struct index_feed_events *events, void *context);
/* NULL is allowed. */
void index_feed_free(struct index_feed *feed);

/* A sync begins soon, unless the feed breaks first. */
void index_feed_want_sync(struct index_feed *feed);
/* As sweeper_lose_node, for any node. */
void index_feed_lose_node(struct index_feed *feed);
/* False while syncs are incomplete because a Cluster has keys on a node that isn't tracked. */
bool index_feed_covers_slots(const struct index_feed *feed);
/* Why some root isn't served; NULL if all are, or if they only wait for a scan. */
const char *index_feed_trouble(const struct index_feed *feed);
