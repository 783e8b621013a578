#include "worker/bloom/events.h"

#include "common/clock.h"
#include "common/sql/name.h"
#include "worker/changes/change.h"
#include "worker/changes/delete_message.h"
#include "worker/changes/names.h"
#include "worker/changes/table_types.h"
#include "worker/config/invalidate_settings.h"
#include "worker/rules/topics.h"

struct bloom_events *bloom_events_new(const struct bloom_filter *filter,
                                      const struct configuration *configuration)
{
    static const struct rule_settings no_settings;
    const struct rule_settings *invalidate = rule_settings_of(configuration);
    struct bloom_events *events = g_new(struct bloom_events, 1);
    *events = (struct bloom_events){
        .database = text_from(filter->database),
        .table = text_from(filter->table),
        .column = text_from(filter->column),
        .topics = topics_new(invalidate ? invalidate : &no_settings),
        .utc = g_time_zone_new_utc(),
        .values = g_array_new(false, false, sizeof(struct text)),
        .arrivals = arrivals_new(),
    };
    events->parser = change_parser_new(events->utc);
    return events;
}

void bloom_events_free(struct bloom_events *events)
{
    topics_free(events->topics);
    change_parser_free(events->parser);
    g_time_zone_unref(events->utc);
    g_array_unref(events->values);
    arrivals_free(events->arrivals);
    arena_free(&events->arena);
    g_free(events);
}

/* An empty name stands for any. */
static bool may_concern(const struct bloom_events *events, struct text database, struct text table)
{
    return (database.size == 0 || name_equal(database, events->database)) &&
           (table.size == 0 || name_equal(table, events->table));
}

static bool is_unchanged(const struct change_event *event, const struct change_row *row, struct text column,
                         const struct datum *current)
{
    const struct datum *previous = name_find_column(row->previous, column);
    return previous ? previous->kind == current->kind && text_equal(previous->text, current->text)
                    : row->previous && event->previous_is_partial;
}

static bool read_row(struct bloom_events *events, const struct column_type *type,
                     const struct change_event *event, const struct change_row *row, struct error *error)
{
    const struct datum *node = name_find_column(row->current, events->column);
    if (!node)
        return error_set(error, "the event has no column %.*s; set binlog_row_image=FULL",
                         TEXT_FORMAT(events->column));
    if (event->operation == CHANGE_UPDATE && is_unchanged(event, row, events->column, node))
        return true;
    struct value value;
    if (!value_decode(&event->values, type, VALUE_USE_TEXT, node, &value, error))
        return error_prefix(error, "column %.*s", TEXT_FORMAT(events->column));
    if (value.certainty == VALUE_DOUBTFUL)
        return error_set(error, "column %.*s: %s", TEXT_FORMAT(events->column), value.doubt);
    for (size_t i = 0; i < value.count; i++) {
        struct text copy = arena_copy(&events->arena, value.readings[i]);
        g_array_append_val(events->values, copy);
    }
    return true;
}

static bool read_rows(struct bloom_events *events, const struct bloom_column *column,
                      const struct change_event *event, struct error *error)
{
    const struct column_type *sent =
        event->types ? table_types_find(&event->types->table, events->column) : NULL;
    struct column_type type = column_type_combine(NULL, sent, &column->type);
    for (size_t i = 0; i < event->row_count; i++) {
        if (!read_row(events, &type, event, &event->rows[i], error))
            return false;
    }
    return true;
}

static bool is_delete_message(struct bloom_events *events, struct text value)
{
    return !text_starts_with(text_trim(value), TEXT("{")) || delete_message_recognise(events->parser, value);
}

bool bloom_events_read(struct bloom_events *events, const struct bloom_column *column, const char *topic_name,
                       const struct log_record *record, struct error *error)
{
    const struct topic *topic = topics_find(events->topics, text_from(topic_name));
    const struct change_message message = {
        .topic = text_from(topic_name), .key = record->key, .value = record->value, .feed = topic->feed};
    struct change_event event;
    bool is_read = change_parse(events->parser, &message, &event, error) == CHANGE_READ;
    /* A connector that is catching up sends old changes in new messages. */
    int64_t time_ms =
        is_read && event.facts.commit_time_ms ? event.facts.commit_time_ms : record->timestamp_ms;
    events->newest_message_ms = MAX(events->newest_message_ms, time_ms);
    if (!is_read)
        return (topic->role == TOPIC_BOTH || topic->role == TOPIC_MESSAGES) &&
               is_delete_message(events, message.value);
    for (size_t i = 0; !event.is_snapshot && i < event.table_change_count; i++) {
        if (may_concern(events, event.table_changes[i].database, event.table_changes[i].table))
            return error_set(error, "DDL has changed the table");
    }
    /* A statement's database is only its session's default. */
    if (event.operation == CHANGE_STATEMENT && may_concern(events, TEXT(""), event.table))
        return error_set(error,
                         "a change was logged as a statement, without its rows; set binlog_format=ROW");
    if (event.operation == CHANGE_GAP && may_concern(events, event.database, event.table))
        return error_set(error, "the binlog doesn't tell which rows changed");
    if (event.is_named_by_topic && !may_concern(events, event.database, event.table))
        return error_set(error, CHANGE_LACKS_TABLE);
    if (event.row_count > 0 && may_concern(events, event.database, event.table))
        arrivals_note(events->arrivals, &event, message.topic, record->timestamp_ms, clock_monotonic_ms());
    bool adds_values = event.operation == CHANGE_INSERT || event.operation == CHANGE_UPDATE;
    return !adds_values || !may_concern(events, event.database, event.table) ||
           read_rows(events, column, &event, error);
}
