#pragma once

#include "worker/invalidate/cache/markers.h"

/* Removes the marks of topics that Kafka no longer has, a little after each request. */

/* `client` must outlive the result. */
struct marker_cleanup *marker_cleanup_new(struct event_base *base, rd_kafka_t *client,
                                          struct markers *markers);
/* NULL is allowed. */
void marker_cleanup_free(struct marker_cleanup *cleanup);

void marker_cleanup_request(struct marker_cleanup *cleanup);
