#include "worker/cli/commands/dead_letters/retrier.h"

#include "common/clock.h"
#include "common/kafka/producer.h"
#include "common/log_position.h"
#include "worker/config/invalidate_settings.h"
#include "worker/config/write_behind_settings.h"
#include "worker/engine/deleter.h"
#include "worker/rules/decoder.h"

enum { PRODUCE_TIMEOUT_MS = 30 * 1000, CATALOG_TIMEOUT_MS = 15 * 1000, CATALOG_POLL_MS = 10 };

struct retrier {
    const struct configuration *configuration;
    const struct invalidate_settings *settings;
    bool is_dry_run;
    struct decoder *decoder;
    struct kafka_producer *producer; /* made at first use, as is the deleter */
    struct deleter *deleter;
    GArray *tickets; /* for each of the deleter's requests */
    struct protected_keys protected_keys;
    int64_t catalog_wait_left_ms;
    struct arena arena, letter_arena;
};

static void ignore_wake(void *context)
{
    (void)context;
}

struct retrier *retrier_new(const struct configuration *configuration, bool is_dry_run)
{
    struct retrier *retrier = g_new0(struct retrier, 1);
    retrier->configuration = configuration;
    retrier->settings = invalidate_settings_of(configuration);
    retrier->is_dry_run = is_dry_run;
    retrier->protected_keys = protected_keys_of(configuration, &retrier->arena);
    retrier->decoder = decoder_new(&retrier->settings->rules, &retrier->protected_keys, configuration->mysql,
                                   ignore_wake, NULL);
    retrier->tickets = g_array_new(false, false, sizeof(size_t));
    retrier->catalog_wait_left_ms = CATALOG_TIMEOUT_MS;
    return retrier;
}

void retrier_free(struct retrier *retrier)
{
    if (!retrier)
        return;
    decoder_free(retrier->decoder);
    kafka_producer_free(retrier->producer);
    deleter_free(retrier->deleter);
    g_array_unref(retrier->tickets);
    arena_free(&retrier->arena);
    arena_free(&retrier->letter_arena);
    g_free(retrier);
}

static bool decode(struct retrier *retrier, const struct letter *letter, const char *topic, GArray *effects,
                   struct error *error)
{
    for (int64_t waited_ms = 0;; waited_ms += CATALOG_POLL_MS) {
        struct decoder_message message = {.topic = text_from(topic),
                                          .key = letter->key,
                                          .value = letter->message,
                                          .moves_key = letter->moves_key,
                                          .now_ms = clock_monotonic_ms()};
        struct message_facts facts;
        g_array_set_size(effects, 0);
        enum decode_result result =
            decoder_decode(retrier->decoder, &message, &retrier->letter_arena, effects, &facts, error);
        if (result != DECODE_WAIT)
            return result == DECODE_DONE;
        if (waited_ms >= retrier->catalog_wait_left_ms) {
            retrier->catalog_wait_left_ms = 0; /* MySQL is away, so the next letter needn't wait too */
            return false;
        }
        g_usleep(CATALOG_POLL_MS * G_TIME_SPAN_MILLISECOND);
    }
}

static bool send_back(struct retrier *retrier, const struct letter *letter, const char *topic,
                      struct error *error)
{
    if (!retrier->producer)
        retrier->producer = kafka_producer_new(retrier->configuration->kafka, KAFKA_RETRIES_PLAIN, NULL,
                                               PRODUCE_TIMEOUT_MS, NULL, NULL, error);
    if (!retrier->producer)
        return false;
    struct kafka_record record = {.topic = topic, .key = letter->key, .value = letter->message};
    rd_kafka_resp_err_t failure = kafka_producer_send(retrier->producer, &record);
    return !failure || error_set(error, "cannot produce to %s: %s", topic, rd_kafka_err2str(failure));
}

static bool carry_out(struct retrier *retrier, const struct effect *effects, size_t count, size_t ticket,
                      struct error *error)
{
    if (!configuration_require(retrier->configuration->redis, "redis", "dead-letters retry", error))
        return false;
    if (!invalidate_validate_lookups(retrier->configuration, error))
        return false;
    if (retrier->is_dry_run)
        return true;
    if (!retrier->deleter)
        retrier->deleter =
            deleter_new(retrier->configuration, &(struct deleter_options){.name = "dead-letters"});
    deleter_add(retrier->deleter, effects, count);
    g_array_append_val(retrier->tickets, ticket);
    return true;
}

static bool retry_key(struct retrier *retrier, const struct letter *letter, enum effect_kind kind,
                      size_t ticket, struct error *error)
{
    const struct effect effect = {.kind = kind,
                                  .second_delete_after_ms = retrier->settings->rules.second_delete_after_ms,
                                  .key = letter->message,
                                  .field = letter->key};
    return protected_keys_check(&retrier->protected_keys, effect.key, error) &&
           carry_out(retrier, &effect, 1, ticket, error);
}

bool retrier_retry(struct retrier *retrier, const struct letter *letter, const char *topic,
                   const char *effect, size_t ticket, struct error *error)
{
    arena_reset(&retrier->letter_arena);
    if (letter->is_cut)
        return error_set(error,
                         "only its start was kept; use `cachewarden replay` to read the original again");
    if (strcmp(effect, "delete") == 0)
        return retry_key(retrier, letter, EFFECT_DELETE, ticket, error);
    if (strcmp(effect, "delete-field") == 0)
        return retry_key(retrier, letter, EFFECT_DELETE_FIELD, ticket, error);
    if (*effect)
        return error_set(error, "this release cannot retry the effect \"%s\"", effect);

    const struct rule_settings *rules = &retrier->settings->rules;
    bool is_from_kafka = !log_is_binlog(text_from(topic));
    if (is_from_kafka && !kafka_topics_cover(retrier->settings->topics, topic))
        return error_set(error, "its topic, \"%s\", is not one of invalidate's", topic);
    g_autoptr(GArray) effects = g_array_new(false, false, sizeof(struct effect));
    if (!decode(retrier, letter, topic, effects, error))
        return false;
    if (is_from_kafka && kafka_topics_cover(rules->message_topics, topic) &&
        !kafka_topics_cover(rules->change_topics, topic))
        return retrier->is_dry_run || send_back(retrier, letter, topic, error);
    return carry_out(retrier, (const struct effect *)effects->data, effects->len, ticket, error);
}

size_t retrier_bytes(const struct retrier *retrier)
{
    return retrier && retrier->deleter ? deleter_bytes(retrier->deleter) : 0;
}

bool retrier_flush(struct retrier *retrier, void (*refused)(void *context, size_t ticket, const char *reason),
                   void *context, struct error *error)
{
    if ((retrier->producer && !kafka_producer_flush(retrier->producer, error)) ||
        (retrier->deleter && !deleter_run(retrier->deleter, error)))
        return false;
    for (unsigned i = 0; i < retrier->tickets->len; i++) {
        if (deleter_refusal(retrier->deleter, i))
            refused(context, g_array_index(retrier->tickets, size_t, i),
                    deleter_refusal(retrier->deleter, i));
    }
    g_array_set_size(retrier->tickets, 0);
    g_clear_pointer(&retrier->deleter, deleter_free);
    return true;
}
