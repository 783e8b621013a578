#include "common/sql/name.h"
#include "worker/changes/producers.h"

bool debezium_recognise(const struct json_node *root, bool may_be_bare)
{
    bool has_operation = json_is(json_member(root, "op"), JSON_STRING);
    if (json_is(json_member(root, "source"), JSON_OBJECT))
        return has_operation || json_member(root, "ddl") || json_member(root, "historyRecord");
    return may_be_bare && has_operation &&
           (json_is(json_member(root, "before"), JSON_OBJECT) ||
            json_is(json_member(root, "after"), JSON_OBJECT));
}

/* Heartbeats, and the markers of transactions. */
bool debezium_is_bookkeeping(const struct json_node *root)
{
    struct text status = json_string(json_member(root, "status"));
    return (root->count == 1 && json_member(root, "ts_ms")) ||
           ((text_is(status, "BEGIN") || text_is(status, "END")) && json_member(root, "id"));
}

static bool read_source(const struct change_reading *reading, const struct json_node *source)
{
    struct change_event *event = reading->event;
    struct text connector = TEXT("");
    JSON_FOR_EACH (member, source) {
        if (text_equal(member->name, TEXT("db")))
            event->database = json_string(member);
        else if (text_equal(member->name, TEXT("table")))
            event->table = json_string(member);
        else if (text_equal(member->name, TEXT("connector")))
            connector = json_string(member);
        else if (text_equal(member->name, TEXT("ts_ms")))
            json_integer(member, &event->facts.commit_time_ms);
        else if (text_equal(member->name, TEXT("file")))
            event->facts.binlog_file = json_string(member);
        else if (text_equal(member->name, TEXT("pos")))
            json_integer(member, &event->facts.binlog_position);
        else if (text_equal(member->name, TEXT("gtid")))
            event->facts.gtid = json_string(member);
        else if (text_equal(member->name, TEXT("server_id")))
            json_integer(member, &event->facts.server_id);
        else if (text_equal(member->name, TEXT("snapshot")))
            event->is_snapshot = member->kind != JSON_NULL && !text_equal(member->text, TEXT("false"));
    }
    /* SeaTunnel's name for it, and Vitess's. */
    if (event->database.size == 0)
        event->database = json_string(json_member(source, connector.size > 0 ? "keyspace" : "database"));
    /* Debezium always names its connector; Flink and SeaTunnel never do. */
    change_set_spelling(reading, DIALECT_DEBEZIUM, connector.size > 0);
    if (connector.size == 0 && json_member(source, "lsn"))
        connector = TEXT("postgresql");
    return change_check_origin(reading, connector);
}

/* Parses the Kafka key, which holds the primary key's columns. NULL if there is none that can be read. */
static const struct json_node *read_key(const struct change_reading *reading, const struct json_node **schema)
{
    struct error unread;
    struct text text = reading->message->key;
    const struct json_node *key =
        text.size > 0 ? change_parse_json(reading->parser->inner_json, text, &unread) : NULL;
    *schema = NULL;
    key = key ? change_unwrap(key, schema) : NULL;
    return json_is(key, JSON_OBJECT) ? key : NULL;
}

/* A change of the primary key comes as a delete and an insert, so an update leaves it as it was. */
static bool set_update(const struct change_reading *reading, const struct json_node *after,
                       const struct json_node *before)
{
    const struct json_node *schema;
    reading->event->operation = CHANGE_UPDATE;
    if (!json_is(before, JSON_OBJECT))
        reading->event->key_columns = read_key(reading, &schema);
    return change_set_only_row(reading, after, before);
}

static bool read_schema_change(const struct change_reading *reading)
{
    const struct json_node *record = reading->root;
    const struct json_node *history = json_member(record, "historyRecord");
    if (history && !(record = json_parse(reading->parser->inner_json, history->text, reading->error)))
        return error_prefix(reading->error, "in historyRecord");
    struct text database = json_string(json_member(record, "databaseName"));
    if (database.size > 0)
        reading->event->database = database;
    bool drops = false;
    JSON_FOR_EACH (change, json_member(record, "tableChanges")) {
        drops |= text_is(json_string(json_member(change, "type")), "DROP");
    }
    return change_set_ddl(reading, json_string(json_member(record, "ddl")), drops);
}

static bool read_operation(const struct change_reading *reading, struct text operation)
{
    struct change_event *event = reading->event;
    const struct json_node *root = reading->root;
    const struct json_node *before = json_member(root, "before");
    const struct json_node *after = json_member(root, "after");
    if (!change_set_operation(event, operation)) {
        event->is_snapshot = false;
        if (name_equal(operation, TEXT("t")) || name_equal(operation, TEXT("truncate")))
            return change_set_ddl(reading, TEXT(""), true);
        return error_set(reading->error, "unknown Debezium op \"%.*s\"", (int)MIN(operation.size, 40),
                         operation.data);
    }
    if (json_is(json_member(root, "isHeartbeat"), JSON_TRUE))
        change_set_operation(event, TEXT("heartbeat"));
    bool has_old_row = json_is(before, JSON_OBJECT) && before->count > 0;
    if (event->operation == CHANGE_UPDATE || (event->operation == CHANGE_INSERT && has_old_row))
        return set_update(reading, after, before);
    bool takes_before = event->operation == CHANGE_DELETE && json_is(before, JSON_OBJECT);
    return event->operation == CHANGE_NOTHING ||
           change_set_only_row(reading, takes_before ? before : after, NULL);
}

bool debezium_read(const struct change_reading *reading)
{
    struct change_event *event = reading->event;
    event->facts.format = MESSAGE_DEBEZIUM;
    const struct json_node *source = json_member(reading->root, "source");
    if (!read_source(reading, json_is(source, JSON_OBJECT) ? source : NULL))
        return false;
    const struct json_node *operation = json_member(reading->root, "op");
    return json_is(operation, JSON_STRING) ? read_operation(reading, operation->text)
                                           : read_schema_change(reading);
}

/* A field that `add.fields` put in the row, where it may be named with or without "source_". */
static const struct json_node *find_added_field(const struct change_reading *reading, struct text name)
{
    struct text prefix = text_from(reading->message->feed->field_prefix);
    JSON_FOR_EACH (field, reading->root) {
        if (!text_starts_with(field->name, prefix))
            continue;
        struct text rest = {field->name.data + prefix.size, field->name.size - prefix.size};
        if (text_equal(rest, name) ||
            (rest.size == name.size + 7 && text_starts_with(rest, TEXT("source_")) &&
             text_equal((struct text){rest.data + 7, name.size}, name)))
            return field;
    }
    return NULL;
}

/* By default a flattened delete has no row, and all that is left of it is the Kafka key. */
static bool read_flattened_tombstone(const struct change_reading *reading)
{
    const struct json_node *schema;
    const struct json_node *key = read_key(reading, &schema);
    if (!key)
        return error_set(reading->error, "a flattened delete has neither a row nor a JSON key; set "
                                         "delete.tombstone.handling.mode=rewrite");
    reading->event->operation = CHANGE_DELETE;
    reading->event->key_columns = key;
    return change_set_types(reading, schema) && change_set_only_row(reading, key, NULL);
}

bool debezium_read_flattened(const struct change_reading *reading)
{
    struct change_event *event = reading->event;
    event->facts.format = MESSAGE_FLATTENED;
    change_set_spelling(reading, DIALECT_DEBEZIUM, true);
    if (!reading->root)
        return read_flattened_tombstone(reading);
    /* Canal's `id` would pass for the row's. */
    if (json_member(reading->root, "type") && json_member(reading->root, "table") &&
        change_has_data_rows(reading->root))
        return error_set(reading->error,
                         "the message is a Canal or Maxwell event, but its topic has `format: "
                         "flattened` under `topics`");
    if (!change_check_origin(reading, json_string(find_added_field(reading, TEXT("connector")))))
        return false;
    event->database = json_string(find_added_field(reading, TEXT("db")));
    event->table = json_string(find_added_field(reading, TEXT("table")));
    json_integer(find_added_field(reading, TEXT("source_ts_ms")), &event->facts.commit_time_ms);
    json_integer(find_added_field(reading, TEXT("pos")), &event->facts.binlog_position);
    event->facts.binlog_file = json_string(find_added_field(reading, TEXT("file")));
    event->facts.gtid = json_string(find_added_field(reading, TEXT("gtid")));

    struct text operation = json_string(find_added_field(reading, TEXT("op")));
    const struct json_node *deleted = json_member(reading->root, "__deleted");
    event->is_snapshot = text_is(operation, "r");
    if (text_is(operation, "d") || (deleted && text_is(deleted->text, "true")))
        event->operation = CHANGE_DELETE;
    else if (event->is_snapshot || text_is(operation, "c"))
        event->operation = CHANGE_INSERT;
    else
        return set_update(reading, reading->root, NULL);
    return change_set_only_row(reading, reading->root, NULL);
}
