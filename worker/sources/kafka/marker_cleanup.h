#pragma once

#include "worker/engine/dispatcher.h"
#include "worker/engine/marker/keeper.h"

/* Removes the marks of topics that Kafka no longer has, a little after each request. A topic that may have
 * gone with unread messages is a gap, and its marks stay until that is swept. */

/* `client` and `dispatcher` must outlive the result. */
struct marker_cleanup *marker_cleanup_new(struct event_base *base, rd_kafka_t *client,
                                          struct marker_keeper *markers, struct dispatcher *dispatcher);
void marker_cleanup_free(struct marker_cleanup *cleanup);

void marker_cleanup_request(struct marker_cleanup *cleanup);
/* Replaces what is known of the topic of that name. If it `may_have_unread` messages, its deletion is a gap.
 */
void marker_cleanup_note_topic(struct marker_cleanup *cleanup, const char *topic, bool may_have_unread);
