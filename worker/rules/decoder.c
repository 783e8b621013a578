#include "worker/rules/decoder.h"

#include "worker/changes/delete_message.h"
#include "worker/rules/cascade_tracker.h"
#include "worker/rules/prefix.h"

/* Each piece parses the message again, so a large message has large pieces. */
enum {
    LEAST_PIECE_BYTES = 1024 * 1024,
    MESSAGE_BYTES_PER_PIECE_BYTE = 4,
    LARGE_MESSAGE_BYTES = 4 * 1024 * 1024
};

struct decoder {
    const struct rule_settings *settings;
    const struct protected_keys *protected_keys;
    struct topics *topics;
    struct change_parser *changes;
    struct catalog_cache *catalog;
    struct plans *plans;
    struct notices notices;
    struct table_sweeps *sweeps;
    struct cascade_tracker *cascades; /* NULL without MySQL */
    struct error later_fault;
    struct arena row_scratch;
};

/* One call of decoder_decode. */
struct decoding {
    struct decoder *decoder;
    const struct decoder_message *message;
    struct effect_list list;
    size_t items; /* of a delete-cache message, so far */
    struct error *error;
};

struct decoder *decoder_new(const struct rule_settings *settings, const struct protected_keys *protected_keys,
                            const struct mysql_settings *mysql, void (*wake)(void *context), void *context)
{
    struct decoder *decoder = g_new0(struct decoder, 1);
    decoder->settings = settings;
    decoder->protected_keys = protected_keys;
    decoder->topics = topics_new(settings);
    decoder->changes = change_parser_new(settings->time_zone);
    decoder->catalog = mysql && settings->rules.count > 0 ? catalog_cache_new(mysql, wake, context) : NULL;
    decoder->plans = plans_new(settings, decoder->catalog);
    notices_start(&decoder->notices);
    decoder->sweeps = table_sweeps_new(settings, decoder->plans, &decoder->notices);
    if (decoder->catalog)
        decoder->cascades = cascade_tracker_new(settings, decoder->catalog, decoder->sweeps);
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    if (!decoder)
        return;
    catalog_cache_free(decoder->catalog);
    cascade_tracker_free(decoder->cascades);
    table_sweeps_free(decoder->sweeps);
    plans_free(decoder->plans);
    change_parser_free(decoder->changes);
    topics_free(decoder->topics);
    arena_free(&decoder->row_scratch);
    g_free(decoder);
}

void decoder_distrust_columns(struct decoder *decoder)
{
    table_sweeps_distrust_columns(decoder->sweeps);
}

void decoder_forget_types(struct decoder *decoder)
{
    table_sweeps_forget_types(decoder->sweeps);
}

bool decoder_is_of_other_table(struct decoder *decoder, struct text topic, unsigned contents)
{
    return topics_is_of_other_table(decoder->topics, topic, contents) &&
           !(decoder->cascades &&
             cascade_tracker_wants_topic(decoder->cascades, topics_find(decoder->topics, topic)));
}

static bool check_prefix(const struct rule_settings *settings, struct text prefix, struct error *error)
{
    enum { LONGEST_PREFIX = 4096 };
    if (prefix.size > LONGEST_PREFIX)
        return error_set(error, "a prefix has %zu bytes; the limit is %d", prefix.size, LONGEST_PREFIX);
    for (size_t i = 0; i < settings->allowed_prefixes.count; i++) {
        if (text_starts_with(prefix, text_from(settings->allowed_prefixes.items[i])))
            return true;
    }
    return error_set(error, "the prefix \"%.*s\" is not within `allowed_prefixes`",
                     (int)MIN(prefix.size, 200), prefix.data);
}

static bool add_named_item(void *context, enum delete_item item, struct text name, int64_t delay_ms,
                           struct error *error)
{
    struct decoding *decoding = context;
    const struct rule_settings *settings = decoding->decoder->settings;
    struct arena *arena = decoding->list.arena;
    struct effect effect = {.kind = EFFECT_DELETE,
                            .rule = EFFECT_NO_RULE,
                            .second_delete_after_ms =
                                delay_ms >= 0 ? delay_ms : settings->second_delete_after_ms};
    if (!effect_list_takes_step(&decoding->list, decoding->items++))
        return true;
    if (item == DELETE_ITEM_PREFIX) {
        if (!check_prefix(settings, name, error))
            return false;
        effect.kind = EFFECT_PREFIX;
        effect.key = arena_copy(arena, name);
        return prefix_encode(settings->key_encoding, &effect.key, arena, error) &&
               effect_list_add(&decoding->list, &effect, error);
    }
    if (name.size > LONGEST_KEY)
        return error_set(error, "a key has %zu bytes; the limit is %d", name.size, LONGEST_KEY);
    struct text prefix = item == DELETE_ITEM_TAG ? TEXT(TAG_KEY_PREFIX) : TEXT("");
    char *key = arena_allocate(arena, prefix.size + name.size);
    memcpy(mempcpy(key, prefix.data, prefix.size), name.data, name.size);
    effect.key = (struct text){key, prefix.size + name.size};
    return (item == DELETE_ITEM_TAG || key_encode(settings->key_encoding, &effect.key, arena, error)) &&
           effect_list_add(&decoding->list, &effect, error);
}

static enum decode_result decode_delete_message(struct decoding *decoding, struct message_facts *facts)
{
    *facts = (struct message_facts){.format = MESSAGE_DELETE_CACHE};
    struct delete_visitor visitor = {add_named_item, decoding, LONGEST_SECOND_DELETE_MS};
    return delete_message_read(decoding->decoder->changes, decoding->message->value, &visitor,
                               decoding->error)
               ? DECODE_DONE
               : DECODE_FAULTY;
}

static struct rendering start_rendering(struct decoding *decoding, const struct change_event *event)
{
    struct value_source values = event->values;
    values.arena = &decoding->decoder->row_scratch;
    arena_reset(values.arena);
    return (struct rendering){.event = event,
                              .values = values,
                              .list = &decoding->list,
                              .now_ms = decoding->message->now_ms,
                              .first_fault = decoding->error,
                              .later_fault = &decoding->decoder->later_fault};
}

static enum decode_result wait_for_types(struct decoding *decoding, const struct table_plan *plan)
{
    plan_explain_wait(plan, decoding->error);
    return DECODE_WAIT;
}

static enum decode_result decode_rows(struct decoding *decoding, const struct change_event *event)
{
    struct decoder *decoder = decoding->decoder;
    int64_t now_ms = decoding->message->now_ms;
    struct table_plan *plan = plans_find(decoder->plans, event->database, event->table);
    if (plan->rule_count == 0 && event->is_named_by_topic) {
        error_write(decoding->error, CHANGE_LACKS_TABLE);
        return DECODE_FAULTY;
    }
    if (plan->rule_count == 0 || (event->is_snapshot && decoder->settings->snapshots == SNAPSHOTS_SKIP))
        return DECODE_DONE;
    enum catalog_state catalog = plans_set_types(decoder->plans, plan, event->types, now_ms);
    table_sweeps_learn(decoder->sweeps, plan, event);
    size_t listed = decoding->list.effects->len;
    struct rendering rendering = start_rendering(decoding, event);
    rendering.lists_guesses = catalog != CATALOG_PENDING;
    rendering.on_gap = decoder->settings->on_gap;
    for (size_t i = 0; i < plan->rule_count; i++)
        rendering_add_rows(&rendering, &plan->rules[i]);

    if (catalog == CATALOG_PENDING || (catalog == CATALOG_AWAY && rendering.wants_types))
        return wait_for_types(decoding, plan);
    if (rendering.wants_types && plans_recheck_types(decoder->plans, plan, now_ms)) {
        g_array_set_size(decoding->list.effects, (unsigned)listed);
        return wait_for_types(decoding, plan);
    }
    if (rendering.lost_column.data)
        notices_report(&decoder->notices, NOTICE_LOST_VALUE, plan, rendering.lost_column, rendering.loss);
    if (rendering.lacks_old_row)
        notices_report(&decoder->notices, NOTICE_NO_OLD_ROW, plan, TEXT(""), NULL);
    if (rendering.number_column.data)
        notices_report(&decoder->notices, NOTICE_UNDECLARED_NUMBER, plan, rendering.number_column, NULL);
    if (rendering.null_column.data)
        notices_report(&decoder->notices, NOTICE_UNTYPED_NULL, plan, rendering.null_column, NULL);
    notices_report_value(&decoder->notices, rendering.certainty, plan, rendering.uncertain_column,
                         rendering.doubt);
    return rendering.is_faulty ? DECODE_FAULTY : DECODE_DONE;
}

static enum decode_result decode_table_changes(struct decoding *decoding, const struct change_event *event)
{
    struct rendering rendering = start_rendering(decoding, event);
    return table_sweeps_add_for_ddl(decoding->decoder->sweeps, &rendering);
}

static enum decode_result decode_statement(struct decoding *decoding, const struct change_event *event)
{
    struct rendering rendering = start_rendering(decoding, event);
    if (table_sweeps_add_for_statement(decoding->decoder->sweeps, &rendering) == DECODE_WAIT)
        return DECODE_WAIT;
    struct table_plan *plan = plans_find(decoding->decoder->plans, event->database, event->table);
    notices_report(&decoding->decoder->notices, NOTICE_STATEMENT, plan, TEXT(""), NULL);
    if (plan->rule_count == 0 && event->table.size > 0)
        return DECODE_DONE;
    error_write(decoding->error,
                "the event holds a statement but not the rows that it changed; set binlog_format=ROW");
    return DECODE_FAULTY;
}

static enum decode_result decode_gap(struct decoding *decoding, const struct topic *topic,
                                     const struct change_event *gap)
{
    struct rendering rendering = start_rendering(decoding, gap);
    return table_sweeps_add_for_gap(decoding->decoder->sweeps, &rendering, topic);
}

static enum decode_result decode_logged_change(struct decoding *decoding, const struct topic *topic,
                                               const struct change_event *event)
{
    switch (event->operation) {
    case CHANGE_NOTHING:
        return DECODE_DONE;
    case CHANGE_TABLES:
        return decode_table_changes(decoding, event);
    case CHANGE_STATEMENT:
        return decode_statement(decoding, event);
    case CHANGE_GAP:
        return decode_gap(decoding, topic, event);
    default:
        return decode_rows(decoding, event);
    }
}

static enum decode_result decode_change(struct decoding *decoding, const struct topic *topic,
                                        const struct change_event *event)
{
    struct cascade_tracker *cascades = decoding->decoder->cascades;
    if (!cascades || event->operation == CHANGE_NOTHING || event->operation == CHANGE_INSERT)
        return decode_logged_change(decoding, topic, event);
    enum catalog_state keys =
        cascade_tracker_holds_back(cascades, event, decoding->message->now_ms, decoding->error);
    if (keys == CATALOG_AWAY) /* a renamed table's own keys don't wait for MySQL to come back */
        decode_table_changes(decoding, event);
    if (keys != CATALOG_SETTLED)
        return DECODE_WAIT;
    enum decode_result result = decode_logged_change(decoding, topic, event);
    struct rendering rendering = start_rendering(decoding, event);
    return cascade_tracker_take(cascades, &rendering, decoding->message, topic, result);
}

static void note_contents(const struct decoding *decoding, const struct change_event *event)
{
    unsigned *contents = decoding->message->contents;
    if (!contents || *contents & TOPIC_HOLDS_MORE)
        return;
    if (decoding->list.effects->len > 0)
        *contents |= TOPIC_HOLDS_MORE;
    else if (event->row_count > 0 && !event->is_named_by_topic)
        *contents |= topic_content_of_row(decoding->message->topic, event->database, event->table);
}

static enum decode_result decode(struct decoding *decoding, struct message_facts *facts)
{
    struct decoder *decoder = decoding->decoder;
    const struct decoder_message *message = decoding->message;
    const struct topic *topic = topics_find(decoder->topics, message->topic);
    if (message->is_gap) {
        *facts = (struct message_facts){0};
        return decode_change(decoding, topic,
                             &(struct change_event){.operation = CHANGE_GAP,
                                                    .database = message->database,
                                                    .table = message->table});
    }
    if (topic->role == TOPIC_MESSAGES)
        return decode_delete_message(decoding, facts);

    struct change_event event;
    struct change_message change = {topic->feed, topic->name, message->key, message->value};
    enum change_result result = change_parse(decoder->changes, &change, &event, decoding->error);
    event.moves_key = event.operation == CHANGE_DELETE && decoder_message_moves_key(message);
    *facts = event.facts;
    facts->is_gap = event.operation == CHANGE_GAP;
    if (event.is_snapshot)
        facts->commit_time_ms = 0;
    if (result == CHANGE_READ) {
        if (message->arrivals)
            arrivals_note(message->arrivals, &event, topic->name, message->timestamp_ms, message->now_ms);
        enum decode_result decoded = decode_change(decoding, topic, &event);
        if (event.operation == CHANGE_TABLES && decoded != DECODE_WAIT &&
            !decoding->list.cursor.is_unfinished)
            table_sweeps_apply_ddl(decoder->sweeps, &event, message->now_ms);
        note_contents(decoding, &event);
        return decoded;
    }
    if (facts->is_gap)
        return decode_change(decoding, topic, &event) == DECODE_WAIT ? DECODE_WAIT : DECODE_FAULTY;
    bool is_delete_message = (topic->role == TOPIC_BOTH && result != CHANGE_REFUSED) ||
                             (topic->role == TOPIC_UNLISTED && result == CHANGE_UNRECOGNISED &&
                              delete_message_recognise(decoder->changes, message->value));
    return is_delete_message ? decode_delete_message(decoding, facts) : DECODE_FAULTY;
}

enum decode_result decoder_decode(struct decoder *decoder, const struct decoder_message *message,
                                  struct arena *arena, GArray *effects, struct message_facts *facts,
                                  struct error *error)
{
    struct decoding decoding = {.decoder = decoder, .message = message, .error = error};
    struct effect_list *list = &decoding.list;
    *list = (struct effect_list){
        .effects = effects, .arena = arena, .protected_keys = decoder->protected_keys, .piece_end = SIZE_MAX};
    if (message->cursor) {
        list->cursor = *message->cursor;
        list->cursor.is_unfinished = false;
        list->piece_end = effect_list_memory(list) +
                          MAX(LEAST_PIECE_BYTES, message->value.size / MESSAGE_BYTES_PER_PIECE_BYTE);
    }
    enum decode_result result = decode(&decoding, facts);
    if (message->cursor)
        *message->cursor = list->cursor;
    /* A parser keeps several times the size of its last message. */
    if (message->value.size + message->key.size > LARGE_MESSAGE_BYTES) {
        change_parser_release_memory(decoder->changes);
        arena_free(&decoder->row_scratch);
    }
    return result;
}
