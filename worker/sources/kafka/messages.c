#include "worker/sources/kafka/messages.h"

size_t messages_dispatch(struct dispatcher *dispatcher, struct offset_tracker *tracker,
                         rd_kafka_message_t **messages, size_t count, const struct dispatcher_filter *filter)
{
    g_autofree struct source_record *records = g_new(struct source_record, count);
    for (size_t i = 0; i < count; i++) {
        const rd_kafka_message_t *message = messages[i];
        int64_t timestamp_ms = rd_kafka_message_timestamp(message, NULL);
        records[i] = (struct source_record){message->offset,
                                            MAX(timestamp_ms, 0),
                                            {message->key, message->key_len},
                                            {message->payload, message->len}};
    }
    return dispatcher_take(dispatcher, tracker, records, count, filter);
}
