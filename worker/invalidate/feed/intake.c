#include "worker/invalidate/feed/intake.h"

#include "common/background.h"
#include "common/clock.h"
#include "common/metrics.h"
#include "common/timer.h"
#include "worker/invalidate/rules/decoder.h"
#include "worker/invalidate/visibility/watch.h"
#include "worker/invalidate/work/batcher.h"
#include "worker/invalidate/work/template_watch.h"

METRIC(messages_metric, METRIC_COUNTER, "invalidate_messages_total",
       "Change events and delete-cache messages read, not counting those read again for a redo.");

enum {
    PREFETCHED_BYTES = 1024,
    CACHE_LINE = 64,
    MOST_TARGETS_PER_BATCH = 4096,
    MOST_KEY_BYTES_PER_BATCH = 1024 * 1024,
    MOST_PARKED_PER_TURN = 2048,
    MEMORY_POLL_MS = 20,
};

/* One reading of a message from its start, in one piece or many. */
struct pass {
    struct effect_cursor cursor;
    bool lacks_types;
    uint64_t wakes; /* the intake's, when it began */
};

enum outcome { MESSAGE_DONE, MESSAGE_UNFINISHED, MESSAGE_WAITS_FOR_TYPES };

struct message {
    struct claim *claim;
    int64_t offset;
    struct decoder_message content;
    struct pass pass;
    bool has_letter;
};

struct parked_message {
    struct message message;
    struct arena arena;
};

/* The rules in force. */
struct rulebook {
    const struct configuration *configuration;
    struct decoder *decoder;
};

struct intake {
    struct event_base *base;
    struct intake_options options;
    struct rulebook rulebook;
    struct rulebook retired;
    struct template_watch *templates;
    struct background_job *retiring;
    struct batcher *batcher;
    struct batcher *paced; /* for one message at a time */
    struct claim *paced_claim;
    struct arena keys;
    GArray *effects;
    /* Parked messages, which are copies. */
    GQueue unfinished;
    GQueue waiting; /* for column types */
    size_t parked_bytes;
    uint64_t wakes;
    struct timer *next_turn;
    struct event *types_arrived;
    struct series *messages;
    struct arrivals *arrivals;
};

void intake_flush(struct intake *intake)
{
    struct order_queue orders = {0};
    if (batcher_seal(intake->batcher, &orders))
        template_watch_end_batch(intake->templates);
    intake->options.submit(intake->options.context, &orders);
    arena_reset(&intake->keys);
}

static void add_effect(struct intake *intake, const struct message *message, const struct effect *effect,
                       int64_t changed_at_ms, const struct intake_filter *filter)
{
    struct order model = order_model_of(effect, cache_slot_of(intake->options.cache, effect->key),
                                        template_watch_tally(intake->templates, effect));
    model.changed_at_ms = changed_at_ms;
    if (filter && !filter->wants(filter->context, message->offset, model.slot))
        return;
    if (effect->is_paced && !intake->paced_claim)
        intake->paced_claim = claim_copy_as_paced(message->claim);
    batcher_add(effect->is_paced ? intake->paced : intake->batcher, &model,
                (struct target){effect->key, effect->is_paced ? intake->paced_claim : message->claim,
                                message->offset});
}

/* They have a batch and a claim of their own, so that they keep no other work in memory, or looking late. */
static void submit_paced(struct intake *intake)
{
    struct order_queue orders = {0};
    batcher_seal(intake->paced, &orders);
    claim_release(g_steal_pointer(&intake->paced_claim));
    intake->options.submit(intake->options.context, &orders);
}

static void make_dead_letter(struct intake *intake, const struct message *message, const char *reason)
{
    dead_letters_send(intake->options.dead_letters,
                      &(struct dead_letter){message->claim, message->offset, reason, NULL,
                                            message->content.key, message->content.value});
}

/* Types may have come since the pieces that lacked them. */
static enum outcome end_piece(const struct intake *intake, struct message *message)
{
    struct pass pass = message->pass;
    if (pass.cursor.is_unfinished)
        return MESSAGE_UNFINISHED;
    message->pass = (struct pass){0};
    if (!pass.lacks_types)
        return MESSAGE_DONE;
    return pass.wakes == intake->wakes ? MESSAGE_WAITS_FOR_TYPES : MESSAGE_UNFINISHED;
}

/* Carries out the message's next piece. */
static enum outcome process(struct intake *intake, struct message *message,
                            const struct intake_filter *filter)
{
    if (!message->pass.cursor.is_unfinished)
        message->pass.wakes = intake->wakes;
    message->content.cursor = &message->pass.cursor;
    struct message_facts facts;
    struct error error;
    g_array_set_size(intake->effects, 0);
    enum decode_result result = decoder_decode(intake->rulebook.decoder, &message->content, &intake->keys,
                                               intake->effects, &facts, &error);
    message->claim->ledger->has_fed_rules |= intake->effects->len > 0;
    bool is_redo = message->claim->ledger->is_redo;
    if (!is_redo && facts.server_id > 0 && intake->effects->len > 0)
        visibility_note_origin(facts.server_id);
    int64_t changed_at_ms = is_redo                    ? 0
                            : facts.commit_time_ms > 0 ? facts.commit_time_ms
                                                       : message->content.timestamp_ms;
    for (unsigned i = 0; i < intake->effects->len; i++) {
        const struct effect *effect = &g_array_index(intake->effects, struct effect, i);
        if (!is_redo && result != DECODE_WAIT)
            tally_count_effects(template_watch_tally(intake->templates, effect), 1);
        if (intake->options.cache)
            add_effect(intake, message, effect, changed_at_ms, filter);
    }
    if (intake->paced_claim)
        submit_paced(intake);
    if (result == DECODE_FAULTY && !message->has_letter)
        make_dead_letter(intake, message, error.message);
    message->has_letter |= result == DECODE_FAULTY;
    message->pass.lacks_types |= result == DECODE_WAIT;
    if (batcher_count(intake->batcher) >= MOST_TARGETS_PER_BATCH ||
        intake->keys.reserved >= MOST_KEY_BYTES_PER_BATCH)
        intake_flush(intake);
    return end_piece(intake, message);
}

static size_t size_of_parked(const struct parked_message *parked)
{
    return sizeof *parked + parked->arena.reserved;
}

static void park(struct intake *intake, const struct message *message, enum outcome outcome)
{
    struct parked_message *parked = g_new(struct parked_message, 1);
    *parked = (struct parked_message){.message = *message};
    struct decoder_message *content = &parked->message.content;
    if (content->key.data)
        content->key = arena_copy(&parked->arena, content->key);
    if (content->value.data)
        content->value = arena_copy(&parked->arena, content->value);
    claim_hold(message->claim);
    intake->options.budget->used += size_of_parked(parked);
    intake->parked_bytes += size_of_parked(parked);
    g_queue_push_tail(outcome == MESSAGE_UNFINISHED ? &intake->unfinished : &intake->waiting, parked);
    if (outcome == MESSAGE_UNFINISHED)
        timer_fire_within(intake->next_turn, 0);
}

static void discard_parked(struct intake *intake, struct parked_message *parked)
{
    claim_release(parked->message.claim);
    intake->parked_bytes -= size_of_parked(parked);
    budget_give_back(intake->options.budget, size_of_parked(parked));
    arena_free(&parked->arena);
    g_free(parked);
}

/* Parked messages can fill the buffer by themselves, and only finishing them frees it. */
static bool has_room_for_parked(const struct intake *intake)
{
    const struct budget *budget = intake->options.budget;
    return !budget_is_full(budget) || budget->used - intake->parked_bytes < budget->limit / 4;
}

/* A turn ends at an unfinished message, so that Redis's replies are read between its pieces. */
static void continue_parked(void *context)
{
    struct intake *intake = context;
    for (int left = MOST_PARKED_PER_TURN; left > 0 && intake_is_behind(intake) && has_room_for_parked(intake);
         left--) {
        struct parked_message *parked = g_queue_peek_head(&intake->unfinished);
        parked->message.content.now_ms = clock_monotonic_ms();
        enum outcome outcome = process(intake, &parked->message, NULL);
        if (outcome == MESSAGE_UNFINISHED)
            break;
        g_queue_pop_head(&intake->unfinished);
        if (outcome == MESSAGE_DONE)
            discard_parked(intake, parked);
        else
            g_queue_push_tail(&intake->waiting, parked);
    }
    intake_flush(intake);
    if (intake_is_behind(intake))
        timer_fire_within(intake->next_turn, has_room_for_parked(intake) ? 0 : MEMORY_POLL_MS);
}

static void on_types_arrived(evutil_socket_t unused, short events, void *context)
{
    (void)unused, (void)events;
    struct intake *intake = context;
    intake->wakes++;
    for (struct parked_message *parked; (parked = g_queue_pop_head(&intake->waiting));)
        g_queue_push_tail(&intake->unfinished, parked);
    continue_parked(intake);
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

static bool has_room(const struct intake *intake)
{
    return !budget_is_full(intake->options.budget) && !intake_is_behind(intake);
}

size_t intake_take(struct intake *intake, struct ledger *ledger, rd_kafka_message_t **messages, size_t count,
                   const struct intake_filter *filter)
{
    struct message message = {
        .claim = ledger_claim(ledger, messages[0]->offset + 1, timestamp_of(messages[0])),
        .content = {.topic = text_from(ledger->topic),
                    .now_ms = clock_monotonic_ms(),
                    .arrivals = ledger->is_redo ? NULL : intake->arrivals},
    };
    size_t taken = 0;
    do {
        const rd_kafka_message_t *record = messages[taken++];
        if (taken < count)
            prefetch(messages[taken]);
        message.offset = record->offset;
        message.content.timestamp_ms = timestamp_of(record);
        message.content.key = (struct text){record->key, record->key_len};
        message.content.value = (struct text){record->payload, record->len};
        message.has_letter = false;
        ledger->position = message.claim->next_offset = record->offset + 1;
        enum outcome outcome = has_room(intake) ? process(intake, &message, filter) : MESSAGE_UNFINISHED;
        if (outcome != MESSAGE_DONE)
            park(intake, &message, outcome);
    } while (taken < count && has_room(intake));
    if (!ledger->is_redo)
        series_add(intake->messages, (double)taken);
    claim_release(message.claim);
    return taken;
}

static void take_gap(struct intake *intake, struct ledger *ledger, int64_t next_offset, struct text database,
                     struct text table)
{
    struct message message = {
        .offset = ledger->position,
        .content = {.topic = text_from(ledger->topic),
                    .is_gap = true,
                    .database = database,
                    .table = table,
                    .now_ms = clock_monotonic_ms()},
    };
    message.claim = ledger_claim(ledger, MAX(next_offset, ledger->position), clock_wall_ms());
    message.claim->is_gap = true;
    intake_distrust_columns(intake);
    enum outcome outcome = process(intake, &message, NULL);
    if (outcome != MESSAGE_DONE)
        park(intake, &message, outcome);
    claim_release(message.claim);
    intake_flush(intake);
}

void intake_take_gap(struct intake *intake, struct ledger *ledger, int64_t next_offset)
{
    take_gap(intake, ledger, next_offset, TEXT(""), TEXT(""));
}

void intake_sweep_table(struct intake *intake, struct ledger *ledger, struct text database, struct text table)
{
    take_gap(intake, ledger, ledger->position, database, table);
}

void intake_distrust_columns(struct intake *intake)
{
    decoder_distrust_columns(intake->rulebook.decoder);
}

bool intake_is_of_other_table(struct intake *intake, const char *topic)
{
    return decoder_is_of_other_table(intake->rulebook.decoder, text_from(topic));
}

static void wake(void *context)
{
    event_active(((struct intake *)context)->types_arrived, 0, 0);
}

static struct rulebook open_rulebook(struct intake *intake, const struct configuration *configuration)
{
    const struct rule_settings *rules = &invalidate_settings_of(configuration)->rules;
    template_watch_load(intake->templates, configuration);
    return (struct rulebook){
        configuration_hold(configuration),
        decoder_new(rules, intake->options.protected_keys, configuration->mysql, wake, intake)};
}

static void close_rulebook(struct rulebook *rulebook)
{
    decoder_free(rulebook->decoder);
    configuration_release(rulebook->configuration);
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
    for (GList *link = intake->unfinished.head; link;
         link = link->next) /* other rules number the steps otherwise */
        ((struct parked_message *)link->data)->message.pass = (struct pass){0};
    wake(intake);
}

struct intake *intake_new(struct event_base *base, const struct configuration *configuration,
                          const struct intake_options *options)
{
    struct intake *intake = g_new(struct intake, 1);
    *intake = (struct intake){.base = base,
                              .options = *options,
                              .templates = template_watch_new(base, options->tallies),
                              .batcher = batcher_new(options->budget, options->most_targets_per_order),
                              .paced = batcher_new(options->budget, 1),
                              .effects = g_array_new(FALSE, FALSE, sizeof(struct effect)),
                              .types_arrived = event_new(base, -1, 0, on_types_arrived, intake),
                              .next_turn = timer_new(base, continue_parked, intake),
                              .messages = metric_series(&messages_metric)};
    intake->rulebook = open_rulebook(intake, configuration);
    return intake;
}

void intake_free(struct intake *intake)
{
    background_abandon(intake->retiring);
    close_rulebook(&intake->rulebook);
    event_free(intake->types_arrived);
    timer_free(intake->next_turn);
    for (struct parked_message *parked; (parked = g_queue_pop_head(&intake->unfinished));)
        discard_parked(intake, parked);
    for (struct parked_message *parked; (parked = g_queue_pop_head(&intake->waiting));)
        discard_parked(intake, parked);
    batcher_free(intake->batcher);
    batcher_free(intake->paced);
    template_watch_free(intake->templates);
    arena_free(&intake->keys);
    g_array_free(intake->effects, TRUE);
    g_free(intake);
}

void intake_note_arrivals(struct intake *intake, struct arrivals *arrivals)
{
    intake->arrivals = arrivals;
}

bool intake_is_behind(const struct intake *intake)
{
    return intake->unfinished.length > 0;
}

size_t intake_parked(const struct intake *intake)
{
    return intake->waiting.length;
}

cJSON *intake_describe_templates(const struct intake *intake)
{
    return template_watch_describe(intake->templates);
}

double intake_total_messages(void)
{
    return metric_total(&messages_metric);
}
