#include <inttypes.h>

#include "common/kafka/fetcher.h"
#include "common/kafka/producer.h"
#include "worker/sources/kafka/kafka_source.h"

enum { DELIVERY_TIMEOUT_MS = 30000 };

struct letter_topic {
    struct dead_letters queue; /* first, so that it stands for the store */
    struct event_base *base;
    const struct kafka_settings *kafka;
    struct arena arena;
    struct kafka_producer *producer; /* opened for the first letter */
    GQueue oversized;
    size_t in_flight;
};

/* Kafka refuses a whole batch for its size, so a letter is cut only once it has been refused alone. The whole
 * message is still at its origin, which the headers name. */
static void retry_smaller(struct letter_topic *letters, struct kept_letter *kept)
{
    if (kept->was_sent_alone) {
        kept->letter.key.size /= kept->letter.key.size > kept->letter.value.size ? 2 : 1;
        kept->letter.value.size /= 2;
    }
    g_queue_push_tail(&letters->oversized, kept);
}

static void on_delivered(void *context, void *token, rd_kafka_resp_err_t failure)
{
    struct letter_topic *letters = context;
    struct kept_letter *kept = token;
    bool is_too_large =
        failure == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE || failure == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE;
    letters->in_flight--;
    if (!failure) {
        letters->queue.is_failing = false;
        dead_letters_discard(&letters->queue, kept);
    } else if (is_too_large && kept->letter.key.size + kept->letter.value.size > 0) {
        retry_smaller(letters, kept);
    } else if (!letters->producer || failure == RD_KAFKA_RESP_ERR__QUEUE_FULL) {
        g_queue_push_tail(&letters->queue.unsent, kept);
    } else {
        struct error cause;
        kafka_producer_explain(letters->producer, failure, &cause);
        dead_letters_retry(&letters->queue, kept, cause.message);
    }
    if (letters->in_flight == 0 && letters->queue.pending > 0)
        timer_fire_within(letters->queue.send, letters->queue.is_failing ? DEAD_LETTER_RETRY_MS : 0);
}

static void produce(struct letter_topic *letters, struct kept_letter *kept, bool is_alone)
{
    kept->was_sent_alone = is_alone;
    letters->in_flight++;
    const struct dead_letter *letter = &kept->letter;
    char partition[16], offset[24], size[24];
    g_snprintf(partition, sizeof partition, "%d", letter->range->tracker->partition);
    g_snprintf(offset, sizeof offset, "%" PRId64, letter->offset);
    g_snprintf(size, sizeof size, "%zu", kept->original_size);
    const char *headers[17] = {
        "cachewarden-format",    "1",           "cachewarden-topic",  letter->range->tracker->topic,
        "cachewarden-partition", partition,     "cachewarden-offset", offset,
        "cachewarden-reason",    letter->reason};
    size_t count = 10;
    if (letter->effect) {
        headers[count++] = "cachewarden-effect";
        headers[count++] = letter->effect;
    }
    if (letter->moves_key) { /* only its presence is read */
        headers[count++] = KAFKA_MOVED_KEY_HEADER;
        headers[count++] = "1";
    }
    if (letter->value.size < kept->original_size) {
        headers[count++] = "cachewarden-truncated";
        headers[count] = size;
    }
    const struct kafka_record record = {letters->queue.place, letter->key, letter->value, headers, kept};
    rd_kafka_resp_err_t failure = kafka_producer_send(letters->producer, &record);
    if (failure)
        on_delivered(letters, kept, failure);
}

static void send_unsent(void *context)
{
    struct letter_topic *letters = context;
    struct error error;
    if (letters->queue.pending == 0)
        return;
    if (letters->producer && letters->in_flight == 0 && kafka_producer_is_spent(letters->producer, &error))
        kafka_producer_free(g_steal_pointer(&letters->producer));
    bool is_new = !letters->producer;
    if (is_new)
        letters->producer = kafka_producer_new(letters->kafka, KAFKA_RETRIES_PLAIN, letters->base,
                                               DELIVERY_TIMEOUT_MS, on_delivered, letters, &error);
    if (!letters->producer) {
        dead_letters_retry(
            &letters->queue,
            g_queue_pop_head(letters->queue.unsent.length > 0 ? &letters->queue.unsent : &letters->oversized),
            error.message);
        return;
    }
    if (is_new || letters->queue.is_failing)
        kafka_producer_request_topic(letters->producer, letters->queue.place);
    if (letters->in_flight > 0) /* the last outcome brings us back */
        return;
    if (letters->oversized.length > 0) {
        produce(letters, g_queue_pop_head(&letters->oversized), true);
        return;
    }
    for (unsigned left = letters->queue.unsent.length; left > 0; left--)
        produce(letters, g_queue_pop_head(&letters->queue.unsent), false);
}

static void free_store(struct dead_letters *queue)
{
    struct letter_topic *letters = (struct letter_topic *)queue;
    kafka_producer_free(g_steal_pointer(&letters->producer));
    for (struct kept_letter *kept; (kept = g_queue_pop_head(&letters->oversized));)
        dead_letters_discard(queue, kept);
    dead_letters_clear(queue);
    arena_free(&letters->arena);
    g_free(letters);
}

struct dead_letters *kafka_dead_letters_new(struct event_base *base,
                                            const struct configuration *configuration)
{
    struct letter_topic *letters = g_new(struct letter_topic, 1);
    *letters =
        (struct letter_topic){.queue = {.send = timer_new(base, send_unsent, letters), .free = free_store},
                              .base = base,
                              .kafka = configuration->kafka};
    letters->queue.place = invalidate_dead_letter_topic(configuration, &letters->arena);
    return &letters->queue;
}
