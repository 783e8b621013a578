/* Finds out afterwards whether a topic was replaced between two fetches.
 *
 * A topic that is deleted, created and refilled quickly enough fails no fetch, and the reading goes on in the
 * new log at the old offset. Its last message then agrees with that log too. So an earlier message is kept as
 * a witness, and looked at again. While it is unchanged, all that was read since then is of the same topic.
 */
#pragma once

#include <event2/event.h>

#include "common/kafka/settings.h"
#include "common/log_position.h"

struct audit_case {
    char *topic;
    int32_t partition;
    struct log_position witness;
    bool is_replaced;
};

struct audit_events {
    /* A round begins: the moment for audit_add. */
    void (*gather)(void *context);
    /* For each case that Kafka has answered. */
    void (*answered)(void *context, const struct audit_case *found);
};

/* Rounds run off the loop, with a client of their own. The events come on the loop. */
struct audit *audit_new(const struct kafka_settings *settings, const char *group_id, struct event_base *base,
                        const struct audit_events *events, void *context);
void audit_free(struct audit *audit);

/* Asks for a round within some seconds. They go on until one has no case. */
void audit_request(struct audit *audit);
void audit_add(struct audit *audit, const char *topic, int32_t partition, struct log_position witness);
