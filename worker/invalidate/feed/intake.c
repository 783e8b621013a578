#include "worker/invalidate/feed/intake.h"

#include "common/background.h"
#include "common/clock.h"
#include "common/metrics.h"
#include "worker/invalidate/rules/decoder.h"
#include "worker/invalidate/work/batcher.h"

METRIC(messages_metric, METRIC_COUNTER, "invalidate_messages_total",
       "Change events and delete-cache messages read, not counting those read again for a redo.");

enum { PREFETCHED_BYTES = 1024, CACHE_LINE = 64, MOST_TARGETS_PER_BATCH = 4096 };

struct message {
    struct claim *claim;
    int64_t offset;
    int64_t timestamp_ms;
    struct decoder_message content;
};

struct parked_message {
    struct message message;
    struct arena arena;
};

/* The rules in force. */
struct rulebook {
    const struct configuration *configuration;
    struct decoder *decoder;
    struct rule_tally **tallies; /* by an effect's rule, plus one */
};

struct intake {
    struct event_base *base;
    struct intake_options options;
    struct rulebook rulebook;
    struct rulebook retired;
    struct background_job *retiring;
    struct batcher *batcher;
    struct arena keys;
    GArray *effects;
    GQueue parked;
    struct event *types_arrived;
    struct series *messages;
};

void intake_flush(struct intake *intake)
{
    struct order_queue orders = {0};
    batcher_seal(intake->batcher, &orders);
    intake->options.submit(intake->options.context, &orders);
    arena_reset(&intake->keys);
}

static void add_effect(struct intake *intake, const struct message *message, const struct effect *effect,
                       int64_t changed_at_ms, const struct intake_filter *filter)
{
    struct order model = order_model_of(effect, cache_slot_of(intake->options.cache, effect->key),
                                        intake->rulebook.tallies[effect->rule + 1]);
    model.changed_at_ms = changed_at_ms;
    if (!filter || filter->wants(filter->context, message->offset, model.slot))
        batcher_add(intake->batcher, &model, (struct target){effect->key, message->claim, message->offset});
}

static void make_dead_letter(struct intake *intake, const struct message *message, const char *reason)
{
    dead_letters_send(intake->options.dead_letters,
                      &(struct dead_letter){message->claim, message->offset, reason, NULL,
                                            message->content.key, message->content.value});
}

/* False if the message must wait for column types. */
static bool process(struct intake *intake, const struct message *message, const struct intake_filter *filter)
{
    struct message_facts facts;
    struct error error;
    g_array_set_size(intake->effects, 0);
    enum decode_result result = decoder_decode(intake->rulebook.decoder, &message->content, &intake->keys,
                                               intake->effects, &facts, &error);
    bool is_redo = message->claim->ledger->is_redo;
    int64_t changed_at_ms = is_redo                    ? 0
                            : facts.commit_time_ms > 0 ? facts.commit_time_ms
                                                       : message->timestamp_ms;
    for (unsigned i = 0; i < intake->effects->len; i++) {
        const struct effect *effect = &g_array_index(intake->effects, struct effect, i);
        if (!is_redo && result != DECODE_WAIT)
            tally_count_effects(intake->rulebook.tallies[effect->rule + 1], 1);
        if (intake->options.cache)
            add_effect(intake, message, effect, changed_at_ms, filter);
    }
    if (result == DECODE_FAULTY)
        make_dead_letter(intake, message, error.message);
    if (batcher_count(intake->batcher) >= MOST_TARGETS_PER_BATCH)
        intake_flush(intake);
    return result != DECODE_WAIT;
}

static void park(struct intake *intake, const struct message *message)
{
    struct parked_message *parked = g_new(struct parked_message, 1);
    *parked = (struct parked_message){.message = *message};
    struct decoder_message *content = &parked->message.content;
    if (content->key.data)
        content->key = arena_copy(&parked->arena, content->key);
    content->value = arena_copy(&parked->arena, content->value);
    claim_hold(message->claim);
    intake->options.budget->used += sizeof *parked + parked->arena.reserved;
    g_queue_push_tail(&intake->parked, parked);
}

static void discard_parked(struct intake *intake, struct parked_message *parked)
{
    claim_release(parked->message.claim);
    budget_give_back(intake->options.budget, sizeof *parked + parked->arena.reserved);
    arena_free(&parked->arena);
    g_free(parked);
}

static void retry_parked(evutil_socket_t unused, short events, void *context)
{
    (void)unused, (void)events;
    struct intake *intake = context;
    for (unsigned left = intake->parked.length; left > 0; left--) {
        struct parked_message *parked = g_queue_pop_head(&intake->parked);
        parked->message.content.now_ms = clock_monotonic_ms();
        if (process(intake, &parked->message, NULL))
            discard_parked(intake, parked);
        else
            g_queue_push_tail(&intake->parked, parked);
    }
    intake_flush(intake);
}

static int64_t timestamp_of(const rd_kafka_message_t *message)
{
    return MAX(rd_kafka_message_timestamp(message, NULL), 0);
}

/* Another thread fetched the message, so reading it would otherwise begin with a wait for memory. */
static void prefetch(const rd_kafka_message_t *message)
{
    for (size_t at = 0; at < MIN(message->len, PREFETCHED_BYTES); at += CACHE_LINE)
        __builtin_prefetch((const char *)message->payload + at);
}

size_t intake_take(struct intake *intake, struct ledger *ledger, rd_kafka_message_t **messages, size_t count,
                   const struct intake_filter *filter)
{
    struct message message = {
        .claim = ledger_claim(ledger, messages[count - 1]->offset + 1, timestamp_of(messages[0])),
        .content = {.topic = text_from(ledger->topic), .now_ms = clock_monotonic_ms()},
    };
    for (size_t i = 0; i < count; i++) {
        if (i + 1 < count)
            prefetch(messages[i + 1]);
        message.offset = messages[i]->offset;
        message.timestamp_ms = timestamp_of(messages[i]);
        message.content.key = (struct text){messages[i]->key, messages[i]->key_len};
        message.content.value = (struct text){messages[i]->payload, messages[i]->len};
        ledger->newest_ms = MAX(ledger->newest_ms, message.timestamp_ms);
        if (!process(intake, &message, filter))
            park(intake, &message);
    }
    if (!ledger->is_redo)
        series_add(intake->messages, (double)count);
    claim_release(message.claim);
    return count;
}

static void wake(void *context)
{
    event_active(((struct intake *)context)->types_arrived, 0, 0);
}

static struct rulebook open_rulebook(struct intake *intake, const struct configuration *configuration)
{
    const struct rule_settings *rules = &invalidate_settings_of(configuration)->rules;
    struct rulebook rulebook = {
        configuration_hold(configuration),
        decoder_new(rules, intake->options.protected_keys, configuration->mysql, wake, intake),
        g_new(struct rule_tally *, rules->rules.count + 1)};
    for (int rule = EFFECT_NO_RULE; rule < (int)rules->rules.count; rule++)
        rulebook.tallies[rule + 1] = tallies_get(intake->options.tallies, rules_name(rules, rule));
    return rulebook;
}

static void close_rulebook(struct rulebook *rulebook)
{
    decoder_free(rulebook->decoder);
    configuration_release(rulebook->configuration);
    g_free(rulebook->tallies);
}

static void close_retired(void *context)
{
    close_rulebook(&((struct intake *)context)->retired);
}

static void note_retired(void *context)
{
    ((struct intake *)context)->retiring = NULL;
}

/* The old decoder is closed off the loop, since it may be waiting for MySQL. */
void intake_reload(struct intake *intake, const struct configuration *configuration)
{
    background_abandon(intake->retiring);
    intake->retired = intake->rulebook;
    intake->retiring = background_start(intake->base, close_retired, note_retired, intake);
    intake->rulebook = open_rulebook(intake, configuration);
    wake(intake);
}

struct intake *intake_new(struct event_base *base, const struct configuration *configuration,
                          const struct intake_options *options)
{
    struct intake *intake = g_new(struct intake, 1);
    *intake = (struct intake){.base = base,
                              .options = *options,
                              .batcher = batcher_new(options->budget, options->most_targets_per_order),
                              .effects = g_array_new(FALSE, FALSE, sizeof(struct effect)),
                              .types_arrived = event_new(base, -1, 0, retry_parked, intake),
                              .messages = metric_series(&messages_metric)};
    intake->rulebook = open_rulebook(intake, configuration);
    return intake;
}

void intake_free(struct intake *intake)
{
    background_abandon(intake->retiring);
    close_rulebook(&intake->rulebook);
    event_free(intake->types_arrived);
    for (struct parked_message *parked; (parked = g_queue_pop_head(&intake->parked));)
        discard_parked(intake, parked);
    batcher_free(intake->batcher);
    arena_free(&intake->keys);
    g_array_free(intake->effects, TRUE);
    g_free(intake);
}

size_t intake_parked(const struct intake *intake)
{
    return intake->parked.length;
}

double intake_total_messages(void)
{
    return metric_total(&messages_metric);
}
