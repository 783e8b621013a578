#include "worker/sources/kafka/dead_letters.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/kafka/producer.h"
#include "common/metrics.h"
#include "common/secret.h"
#include "common/timer.h"

METRIC(letters_metric, METRIC_COUNTER, "invalidate_dead_letters_total",
       "Messages that could not be read, and keys that Redis refused.");

enum { DELIVERY_TIMEOUT_MS = 30000, RETRY_MS = 1000, LOG_INTERVAL_MS = 10000, PRODUCER_OVERHEAD = 512 };

struct kept_letter {
    struct dead_letter letter;
    size_t original_size;
    bool was_sent_alone;
    size_t charged;
    struct arena arena;
};

struct dead_letters {
    struct event_base *base;
    const struct kafka_settings *kafka;
    struct engine *engine;
    struct arena arena;
    struct dead_letter_status status;
    struct kafka_producer *producer; /* opened for the first letter */
    GQueue unsent;
    GQueue oversized;
    size_t in_flight;
    struct timer *retry;
    int64_t quiet_until_ms;
};

static void discard(struct dead_letters *letters, struct kept_letter *kept)
{
    letters->status.pending--;
    letters->status.bytes_of_keys -= kept->letter.effect ? kept->charged : 0;
    pending_range_release(kept->letter.range);
    budget_give_back(&letters->engine->budget, kept->charged);
    arena_free(&kept->arena);
    g_free(kept);
}

static void retry_later(struct dead_letters *letters, struct kept_letter *kept, const char *reason)
{
    if (!letters->status.is_failing)
        log_error("invalidate: cannot write to %s, so commits are held back: %s", letters->status.topic,
                  reason);
    letters->status.is_failing = true;
    g_queue_push_tail(&letters->unsent, kept);
    timer_fire_within(letters->retry, RETRY_MS);
}

/* Kafka refuses a whole batch for its size, so a letter is cut only once it has been refused alone. The whole
 * message is still at its origin, which the headers name. */
static void retry_smaller(struct dead_letters *letters, struct kept_letter *kept)
{
    if (kept->was_sent_alone) {
        kept->letter.key.size /= kept->letter.key.size > kept->letter.value.size ? 2 : 1;
        kept->letter.value.size /= 2;
    }
    g_queue_push_tail(&letters->oversized, kept);
}

static void on_delivered(void *context, void *token, rd_kafka_resp_err_t failure)
{
    struct dead_letters *letters = context;
    struct kept_letter *kept = token;
    bool is_too_large =
        failure == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE || failure == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE;
    letters->in_flight--;
    if (!failure) {
        letters->status.is_failing = false;
        discard(letters, kept);
    } else if (is_too_large && kept->letter.key.size + kept->letter.value.size > 0) {
        retry_smaller(letters, kept);
    } else if (!letters->producer || failure == RD_KAFKA_RESP_ERR__QUEUE_FULL) {
        g_queue_push_tail(&letters->unsent, kept);
    } else {
        struct error cause;
        kafka_producer_explain(letters->producer, failure, &cause);
        retry_later(letters, kept, cause.message);
    }
    if (letters->in_flight == 0 && letters->status.pending > 0)
        timer_fire_within(letters->retry, letters->status.is_failing ? RETRY_MS : 0);
}

static void produce(struct dead_letters *letters, struct kept_letter *kept, bool is_alone)
{
    kept->was_sent_alone = is_alone;
    letters->in_flight++;
    const struct dead_letter *letter = &kept->letter;
    char partition[16], offset[24], size[24];
    g_snprintf(partition, sizeof partition, "%d", letter->range->tracker->partition);
    g_snprintf(offset, sizeof offset, "%" PRId64, letter->offset);
    g_snprintf(size, sizeof size, "%zu", kept->original_size);
    const char *headers[15] = {
        "cachewarden-format",    "1",           "cachewarden-topic",  letter->range->tracker->topic,
        "cachewarden-partition", partition,     "cachewarden-offset", offset,
        "cachewarden-reason",    letter->reason};
    size_t count = 10;
    if (letter->effect) {
        headers[count++] = "cachewarden-effect";
        headers[count++] = letter->effect;
    }
    if (letter->value.size < kept->original_size) {
        headers[count++] = "cachewarden-truncated";
        headers[count] = size;
    }
    const struct kafka_record record = {letters->status.topic, letter->key, letter->value, headers, kept};
    rd_kafka_resp_err_t failure = kafka_producer_send(letters->producer, &record);
    if (failure)
        on_delivered(letters, kept, failure);
}

static void send_unsent(void *context)
{
    struct dead_letters *letters = context;
    struct error error;
    if (letters->status.pending == 0)
        return;
    if (letters->producer && letters->in_flight == 0 && kafka_producer_is_spent(letters->producer, &error))
        kafka_producer_free(g_steal_pointer(&letters->producer));
    bool is_new = !letters->producer;
    if (is_new)
        letters->producer = kafka_producer_new(letters->kafka, KAFKA_RETRIES_PLAIN, letters->base,
                                               DELIVERY_TIMEOUT_MS, on_delivered, letters, &error);
    if (!letters->producer) {
        retry_later(letters,
                    g_queue_pop_head(letters->unsent.length > 0 ? &letters->unsent : &letters->oversized),
                    error.message);
        return;
    }
    if (is_new || letters->status.is_failing)
        kafka_producer_request_topic(letters->producer, letters->status.topic);
    if (letters->in_flight > 0) /* the last outcome brings us back */
        return;
    if (letters->oversized.length > 0) {
        produce(letters, g_queue_pop_head(&letters->oversized), true);
        return;
    }
    for (unsigned left = letters->unsent.length; left > 0; left--)
        produce(letters, g_queue_pop_head(&letters->unsent), false);
}

static struct text keep(struct kept_letter *kept, struct text text)
{
    return text.data ? arena_copy(&kept->arena, text) : text;
}

static void report(struct dead_letters *letters, const struct dead_letter *letter)
{
    series_add(metric_series(&letters_metric), 1);
    if (clock_monotonic_ms() < letters->quiet_until_ms)
        return;
    letters->quiet_until_ms = clock_monotonic_ms() + LOG_INTERVAL_MS;
    log_warning("invalidate: dead letter from %s partition %d offset %" PRId64 ": %s",
                letter->range->tracker->topic, letter->range->tracker->partition, letter->offset,
                letter->reason);
}

void dead_letters_send(struct dead_letters *letters, const struct dead_letter *letter)
{
    error_write(&letters->status.last_reason, "%s", letter->reason);
    /* A faulty message got its letter when it was first read, but a key may be refused only now. A replay
     * reports those itself. */
    if (letter->range->tracker->is_redo && (!letter->effect || letters->engine->mode == ENGINE_REPLAY)) {
        letters->status.repeated++;
        return;
    }
    report(letters, letter);
    if (letters->engine->mode == ENGINE_DRY_RUN)
        return;
    struct kept_letter *kept = g_new(struct kept_letter, 1);
    *kept = (struct kept_letter){.letter = *letter, .original_size = letter->value.size};
    g_autofree char *reason = secret_redact(letter->reason);
    kept->letter.reason = keep(kept, text_from(reason)).data;
    kept->letter.key = keep(kept, letter->key);
    kept->letter.value = keep(kept, letter->value);
    kept->charged = 2 * kept->arena.reserved + PRODUCER_OVERHEAD;
    letters->engine->budget.used += kept->charged;
    letters->status.bytes_of_keys += letter->effect ? kept->charged : 0;
    letters->status.pending++;
    pending_range_hold(letter->range);
    g_queue_push_tail(&letters->unsent, kept);
    timer_fire_within(letters->retry, letters->status.is_failing ? RETRY_MS : 0);
}

struct dead_letters *dead_letters_new(struct event_base *base, const struct configuration *configuration,
                                      struct engine *engine)
{
    struct dead_letters *letters = g_new(struct dead_letters, 1);
    *letters = (struct dead_letters){.base = base,
                                     .kafka = configuration->kafka,
                                     .engine = engine,
                                     .retry = timer_new(base, send_unsent, letters)};
    letters->status.topic = invalidate_dead_letter_topic(configuration, &letters->arena);
    return letters;
}

void dead_letters_free(struct dead_letters *letters)
{
    kafka_producer_free(g_steal_pointer(&letters->producer));
    for (struct kept_letter *kept; (kept = g_queue_pop_head(&letters->unsent));)
        discard(letters, kept);
    for (struct kept_letter *kept; (kept = g_queue_pop_head(&letters->oversized));)
        discard(letters, kept);
    timer_free(letters->retry);
    arena_free(&letters->arena);
    g_free(letters);
}

const struct dead_letter_status *dead_letters_status(const struct dead_letters *letters)
{
    return &letters->status;
}

double dead_letters_total(void)
{
    return metric_total(&letters_metric);
}
