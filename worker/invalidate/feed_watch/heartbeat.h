#pragma once

#include "worker/database/table_feed.h"

/* Decides whether a topic's heartbeats have stopped. It does no I/O. In their record, `newest_ms` is Kafka's
 * timestamp of the last heartbeat, and `last_ms` that of the one before. Those are compared only with each
 * other, so the producer's clock may be wrong. */

/* Zeroed, it is ready to use. */
struct heartbeat_timer {
    int64_t newest_ms;
    int64_t heard_ms; /* monotonic */
};

void heartbeat_note(struct feed_record *record, int64_t timestamp_ms);

/* For how long there has been none, as far as this instance knows. */
int64_t heartbeat_silence_ms(struct heartbeat_timer *timer, const struct feed_record *record, int64_t now_ms);

/* The silence that means a stop. Debezium sends a heartbeat only along with a binlog event, and an idle MySQL
 * sends those 48 s apart. So the default timeout gives 50 s and the heartbeats' interval, but at most 58 s
 * unless they come further apart than that. */
int64_t heartbeat_longest_silence_ms(const struct feed_record *record, int64_t timeout_ms);
