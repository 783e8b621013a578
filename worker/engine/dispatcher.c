#include "worker/engine/dispatcher.h"

#include "common/background.h"
#include "common/clock.h"
#include "common/metrics.h"
#include "common/timer.h"
#include "worker/engine/lookups/results.h"
#include "worker/engine/pending/batcher.h"
#include "worker/engine/template_watch.h"
#include "worker/engine/visibility/watch.h"
#include "worker/rules/decoder.h"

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
    uint64_t wakes; /* the dispatcher's, when it began */
};

enum dispatch_result { MESSAGE_DONE, MESSAGE_UNFINISHED, MESSAGE_WAITS_FOR_TYPES };

struct message {
    struct pending_range *range;
    int64_t offset;
    struct decoder_message content;
    struct pass pass;
    bool has_letter, waits_for_others;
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

struct dispatcher {
    struct event_base *base;
    struct dispatcher_options options;
    struct rulebook rulebook;
    struct rulebook retired;
    struct template_watch *templates;
    struct background_job *retiring;
    struct batcher *batcher;
    struct batcher *lookups;
    bool holds_redo;        /* in those two */
    struct op_queue sealed; /* lookups that go out at the next flush */
    struct batcher *paced;  /* for one message at a time */
    struct pending_range *paced_range;
    struct arena keys;
    GArray *effects;
    /* Parked messages, which are copies. */
    GQueue unfinished;
    GQueue waiting; /* for column types */
    size_t parked_bytes;
    uint64_t wakes;
    struct timer *next_turn;
    struct timer *types_arrived;
    struct series *messages;
    struct arrivals *arrivals;
};

/* They have small batches of their own, so that one that is stuck keeps little in memory. */
static void seal_lookups(struct dispatcher *dispatcher)
{
    struct op_batch *batch = batcher_seal(dispatcher->lookups, &dispatcher->sealed);
    if (batch)
        lookup_bind(batch, dispatcher->rulebook.configuration);
}

void dispatcher_flush(struct dispatcher *dispatcher)
{
    seal_lookups(dispatcher);
    struct op_queue ops = {0};
    if (batcher_seal(dispatcher->batcher, &ops))
        template_watch_end_batch(dispatcher->templates);
    op_queue_move(&ops, &dispatcher->sealed);
    dispatcher->options.submit(dispatcher->options.context, &ops);
    arena_reset(&dispatcher->keys);
}

static void add_effect(struct dispatcher *dispatcher, const struct message *message,
                       const struct effect *effect, int64_t changed_at_ms,
                       const struct dispatcher_filter *filter)
{
    struct delete_op model =
        delete_op_model_of(effect, router_slot_of(dispatcher->options.router, effect->key),
                           template_watch_tally(dispatcher->templates, effect));
    model.changed_at_ms = changed_at_ms;
    if (filter && !filter->wants(filter->context, message->offset, model.slot))
        return;
    if (effect->kind == EFFECT_LOOKUP) {
        batcher_add(dispatcher->lookups, &model,
                    (struct op_target){effect->key, message->range, message->offset});
        if (batcher_count(dispatcher->lookups) == OP_MOST_TARGETS)
            seal_lookups(dispatcher);
        return;
    }
    if (effect->is_paced && !dispatcher->paced_range)
        dispatcher->paced_range = pending_range_copy_as_paced(message->range);
    batcher_add(effect->is_paced ? dispatcher->paced : dispatcher->batcher, &model,
                (struct op_target){effect->key, effect->is_paced ? dispatcher->paced_range : message->range,
                                   message->offset});
}

/* They have a batch and a range of their own, so that they keep no other work in memory, or looking late. */
static void submit_paced(struct dispatcher *dispatcher)
{
    struct op_queue ops = {0};
    batcher_seal(dispatcher->paced, &ops);
    pending_range_release(g_steal_pointer(&dispatcher->paced_range));
    dispatcher->options.submit(dispatcher->options.context, &ops);
}

static void make_dead_letter(struct dispatcher *dispatcher, const struct message *message, const char *reason)
{
    dispatcher->options.source->keep_letter(
        dispatcher->options.source->context,
        &(struct dead_letter){message->range, message->offset, reason, NULL, message->content.key,
                              message->content.value, decoder_message_moves_key(&message->content)});
}

/* Types may have come since the pieces that lacked them. */
static enum dispatch_result end_piece(const struct dispatcher *dispatcher, struct message *message)
{
    struct pass pass = message->pass;
    if (pass.cursor.is_unfinished)
        return MESSAGE_UNFINISHED;
    message->pass = (struct pass){0};
    if (!pass.lacks_types)
        return MESSAGE_DONE;
    return pass.wakes == dispatcher->wakes ? MESSAGE_WAITS_FOR_TYPES : MESSAGE_UNFINISHED;
}

/* Carries out the message's next piece. */
static enum dispatch_result process(struct dispatcher *dispatcher, struct message *message,
                                    const struct dispatcher_filter *filter)
{
    bool is_redo = message->range->tracker->is_redo;
    if (is_redo != dispatcher->holds_redo) /* an op goes to the gate or not by its first key */
        dispatcher_flush(dispatcher);
    dispatcher->holds_redo = is_redo;
    if (!message->pass.cursor.is_unfinished)
        message->pass.wakes = dispatcher->wakes;
    message->content.waits_for_others = &message->waits_for_others;
    message->content.cursor = &message->pass.cursor;
    message->content.contents = &message->range->tracker->log.contents;
    struct message_facts facts;
    struct error error;
    g_array_set_size(dispatcher->effects, 0);
    enum decode_result result = decoder_decode(dispatcher->rulebook.decoder, &message->content,
                                               &dispatcher->keys, dispatcher->effects, &facts, &error);
    if (!is_redo && facts.server_id > 0 && dispatcher->effects->len > 0)
        visibility_note_origin(facts.server_id);
    int64_t changed_at_ms = is_redo                    ? 0
                            : facts.commit_time_ms > 0 ? facts.commit_time_ms
                                                       : message->content.timestamp_ms;
    for (unsigned i = 0; i < dispatcher->effects->len; i++) {
        const struct effect *effect = &g_array_index(dispatcher->effects, struct effect, i);
        if (!is_redo && result != DECODE_WAIT)
            tally_count_effect(template_watch_tally(dispatcher->templates, effect));
        if (dispatcher->options.router)
            add_effect(dispatcher, message, effect, changed_at_ms, filter);
    }
    if (dispatcher->paced_range) {
        dispatcher->paced_range->is_gap |= facts.is_gap;
        submit_paced(dispatcher);
    }
    if (result == DECODE_FAULTY && !message->has_letter)
        make_dead_letter(dispatcher, message, error.message);
    message->has_letter |= result == DECODE_FAULTY;
    message->pass.lacks_types |= result == DECODE_WAIT;
    if (batcher_count(dispatcher->batcher) + dispatcher->sealed.targets >= MOST_TARGETS_PER_BATCH ||
        dispatcher->keys.reserved >= MOST_KEY_BYTES_PER_BATCH)
        dispatcher_flush(dispatcher);
    return end_piece(dispatcher, message);
}

static size_t size_of_parked(const struct parked_message *parked)
{
    return sizeof *parked + parked->arena.reserved;
}

static void park(struct dispatcher *dispatcher, const struct message *message, enum dispatch_result outcome)
{
    struct parked_message *parked = g_new(struct parked_message, 1);
    *parked = (struct parked_message){.message = *message};
    struct decoder_message *content = &parked->message.content;
    content->moves_key = decoder_message_moves_key(content);
    content->record = NULL;
    if (content->key.data)
        content->key = arena_copy(&parked->arena, content->key);
    if (content->value.data)
        content->value = arena_copy(&parked->arena, content->value);
    pending_range_hold(message->range);
    dispatcher->options.budget->used += size_of_parked(parked);
    dispatcher->parked_bytes += size_of_parked(parked);
    g_queue_push_tail(outcome == MESSAGE_UNFINISHED ? &dispatcher->unfinished : &dispatcher->waiting, parked);
    if (outcome == MESSAGE_UNFINISHED)
        timer_fire_within(dispatcher->next_turn, 0);
}

static void discard_parked(struct dispatcher *dispatcher, struct parked_message *parked)
{
    pending_range_release(parked->message.range);
    dispatcher->parked_bytes -= size_of_parked(parked);
    budget_give_back(dispatcher->options.budget, size_of_parked(parked));
    arena_free(&parked->arena);
    g_free(parked);
}

/* Parked messages can fill the buffer by themselves, and only finishing them frees it. */
static bool has_room_for_parked(const struct dispatcher *dispatcher)
{
    const struct budget *budget = dispatcher->options.budget;
    return !budget_is_full(budget) || budget->used - dispatcher->parked_bytes < budget->limit / 4;
}

/* A turn ends at an unfinished message, so that Redis's replies are read between its pieces. */
static void continue_parked(void *context)
{
    struct dispatcher *dispatcher = context;
    for (int left = MOST_PARKED_PER_TURN;
         left > 0 && dispatcher_is_behind(dispatcher) && has_room_for_parked(dispatcher); left--) {
        struct parked_message *parked = g_queue_peek_head(&dispatcher->unfinished);
        parked->message.content.now_ms = clock_monotonic_ms();
        enum dispatch_result outcome = process(dispatcher, &parked->message, NULL);
        if (outcome == MESSAGE_UNFINISHED)
            break;
        g_queue_pop_head(&dispatcher->unfinished);
        if (outcome == MESSAGE_DONE)
            discard_parked(dispatcher, parked);
        else
            g_queue_push_tail(&dispatcher->waiting, parked);
    }
    dispatcher_flush(dispatcher);
    if (dispatcher_is_behind(dispatcher))
        timer_fire_within(dispatcher->next_turn, has_room_for_parked(dispatcher) ? 0 : MEMORY_POLL_MS);
}

static void on_types_arrived(void *context)
{
    struct dispatcher *dispatcher = context;
    dispatcher->wakes++;
    for (struct parked_message *parked; (parked = g_queue_pop_head(&dispatcher->waiting));)
        g_queue_push_tail(&dispatcher->unfinished, parked);
    continue_parked(dispatcher);
}

/* Another thread fetched the message, so reading it would otherwise begin with a wait for memory. */
static void prefetch(struct text value)
{
    for (size_t at = 0; at < MIN(value.size, PREFETCHED_BYTES); at += CACHE_LINE)
        __builtin_prefetch(value.data + at);
}

static bool has_room(const struct dispatcher *dispatcher)
{
    return !budget_is_full(dispatcher->options.budget) && !dispatcher_is_behind(dispatcher);
}

size_t dispatcher_take(struct dispatcher *dispatcher, struct offset_tracker *tracker,
                       const struct log_record *records, size_t count, const struct dispatcher_filter *filter)
{
    struct message message = {
        .range = offset_tracker_open_range(tracker, records->offset + 1, MAX(records->timestamp_ms, 0)),
        .content = {.topic = text_from(tracker->topic),
                    .now_ms = clock_monotonic_ms(),
                    .arrivals = tracker->is_redo ? NULL : dispatcher->arrivals},
    };
    size_t taken = 0;
    do {
        const struct log_record *record = &records[taken++];
        if (taken < count)
            prefetch(records[taken].value);
        message.offset = record->offset;
        message.content.timestamp_ms = MAX(record->timestamp_ms, 0);
        message.content.key = record->key;
        message.content.value = record->value;
        message.content.record = record;
        message.has_letter = message.waits_for_others = false;
        tracker->position = message.range->next_offset = record->offset + 1;
        enum dispatch_result outcome =
            has_room(dispatcher) ? process(dispatcher, &message, filter) : MESSAGE_UNFINISHED;
        if (outcome != MESSAGE_DONE)
            park(dispatcher, &message, outcome);
    } while (taken < count && has_room(dispatcher));
    if (!tracker->is_redo)
        series_add(dispatcher->messages, (double)taken);
    pending_range_release(message.range);
    return taken;
}

/* Returns whether the gap concerns any rule's keys. */
static bool sweep_gap(struct dispatcher *dispatcher, struct message message)
{
    enum dispatch_result outcome = process(dispatcher, &message, NULL);
    if (outcome != MESSAGE_DONE)
        park(dispatcher, &message, outcome);
    return outcome != MESSAGE_DONE || dispatcher->effects->len > 0;
}

static void take_gap(struct dispatcher *dispatcher, struct offset_tracker *tracker, int64_t next_offset,
                     struct text database, struct text table)
{
    struct message message = {
        .offset = tracker->position,
        .content = {.topic = text_from(tracker->topic),
                    .is_gap = true,
                    .database = database,
                    .table = table,
                    .now_ms = clock_monotonic_ms()},
    };
    message.range = offset_tracker_open_range(tracker, MAX(next_offset, tracker->position), clock_wall_ms());
    message.range->is_gap = true;
    dispatcher_distrust_columns(dispatcher);
    /* A sweep takes only keys that fit the columns' types, and DDL in the gap may have changed those. */
    if (sweep_gap(dispatcher, message)) {
        decoder_forget_types(dispatcher->rulebook.decoder);
        sweep_gap(dispatcher, message);
    }
    pending_range_release(message.range);
    dispatcher_flush(dispatcher);
}

void dispatcher_take_gap(struct dispatcher *dispatcher, struct offset_tracker *tracker, int64_t next_offset)
{
    take_gap(dispatcher, tracker, next_offset, TEXT(""), TEXT(""));
}

void dispatcher_sweep_table(struct dispatcher *dispatcher, struct offset_tracker *tracker,
                            struct text database, struct text table)
{
    take_gap(dispatcher, tracker, tracker->position, database, table);
}

void dispatcher_distrust_columns(struct dispatcher *dispatcher)
{
    decoder_distrust_columns(dispatcher->rulebook.decoder);
}

bool dispatcher_is_of_other_table(struct dispatcher *dispatcher, const char *topic, unsigned contents)
{
    return decoder_is_of_other_table(dispatcher->rulebook.decoder, text_from(topic), contents);
}

static void wake(void *context)
{
    timer_trigger(((struct dispatcher *)context)->types_arrived);
}

static struct rulebook open_rulebook(struct dispatcher *dispatcher, const struct configuration *configuration)
{
    const struct rule_settings *rules = &invalidate_settings_of(configuration)->rules;
    template_watch_load(dispatcher->templates, configuration);
    return (struct rulebook){
        configuration_hold(configuration),
        decoder_new(rules, dispatcher->options.protected_keys, configuration->mysql, wake, dispatcher)};
}

static void close_rulebook(struct rulebook *rulebook)
{
    decoder_free(rulebook->decoder);
    configuration_release(rulebook->configuration);
}

static void close_retired(void *context)
{
    close_rulebook(&((struct dispatcher *)context)->retired);
}

static void note_retired(void *context)
{
    ((struct dispatcher *)context)->retiring = NULL;
}

/* The old decoder is closed off the loop, since it may be waiting for MySQL. */
void dispatcher_reload(struct dispatcher *dispatcher, const struct configuration *configuration)
{
    dispatcher_flush(dispatcher);
    background_join(dispatcher->retiring);
    dispatcher->retired = dispatcher->rulebook;
    dispatcher->retiring = background_start(dispatcher->base, close_retired, note_retired, dispatcher);
    dispatcher->rulebook = open_rulebook(dispatcher, configuration);
    for (GList *link = dispatcher->unfinished.head; link;
         link = link->next) /* other rules number the steps otherwise */
        ((struct parked_message *)link->data)->message.pass = (struct pass){0};
    wake(dispatcher);
}

struct dispatcher *dispatcher_new(struct event_base *base, const struct configuration *configuration,
                                  const struct dispatcher_options *options)
{
    struct dispatcher *dispatcher = g_new(struct dispatcher, 1);
    *dispatcher = (struct dispatcher){.base = base,
                                      .options = *options,
                                      .templates = template_watch_new(base, options->tallies),
                                      .batcher = batcher_new(options->budget, options->most_targets_per_op),
                                      .lookups = batcher_new(options->budget, OP_MOST_TARGETS),
                                      .paced = batcher_new(options->budget, 1),
                                      .effects = g_array_new(FALSE, FALSE, sizeof(struct effect)),
                                      .types_arrived = timer_new(base, on_types_arrived, dispatcher),
                                      .next_turn = timer_new(base, continue_parked, dispatcher),
                                      .messages = metric_series(&messages_metric)};
    dispatcher->rulebook = open_rulebook(dispatcher, configuration);
    return dispatcher;
}

void dispatcher_free(struct dispatcher *dispatcher)
{
    background_join(dispatcher->retiring);
    close_rulebook(&dispatcher->rulebook);
    timer_free(dispatcher->types_arrived);
    timer_free(dispatcher->next_turn);
    for (struct parked_message *parked; (parked = g_queue_pop_head(&dispatcher->unfinished));)
        discard_parked(dispatcher, parked);
    for (struct parked_message *parked; (parked = g_queue_pop_head(&dispatcher->waiting));)
        discard_parked(dispatcher, parked);
    batcher_free(dispatcher->batcher);
    batcher_free(dispatcher->lookups);
    batcher_free(dispatcher->paced);
    template_watch_free(dispatcher->templates);
    arena_free(&dispatcher->keys);
    g_array_free(dispatcher->effects, TRUE);
    g_free(dispatcher);
}

void dispatcher_note_arrivals(struct dispatcher *dispatcher, struct arrivals *arrivals)
{
    dispatcher->arrivals = arrivals;
}

bool dispatcher_is_behind(const struct dispatcher *dispatcher)
{
    return dispatcher->unfinished.length > 0;
}

size_t dispatcher_parked(const struct dispatcher *dispatcher)
{
    return dispatcher->waiting.length;
}

cJSON *dispatcher_describe_templates(const struct dispatcher *dispatcher)
{
    return template_watch_describe(dispatcher->templates);
}

double dispatcher_total_messages(void)
{
    return metric_total(&messages_metric);
}
