#include "common/sql/name.h"
#include "worker/changes/producers.h"

bool debezium_recognise(const struct datum *root, bool may_be_bare)
{
    bool has_operation = datum_is(datum_member(root, "op"), DATUM_STRING);
    if (datum_is(datum_member(root, "source"), DATUM_OBJECT))
        return has_operation || datum_member(root, "ddl") || datum_member(root, "historyRecord");
    return may_be_bare && has_operation &&
           (datum_is(datum_member(root, "before"), DATUM_OBJECT) ||
            datum_is(datum_member(root, "after"), DATUM_OBJECT));
}

bool debezium_is_transaction_marker(const struct datum *root)
{
    struct text status = datum_string(datum_member(root, "status"));
    return (text_is(status, "BEGIN") || text_is(status, "END")) && datum_member(root, "id");
}

static bool read_source(const struct change_reading *reading, const struct datum *source)
{
    struct change_event *event = reading->event;
    struct text connector = TEXT("");
    DATUM_FOR_EACH (member, source) {
        if (text_equal(member->name, TEXT("db")))
            event->database = datum_string(member);
        else if (text_equal(member->name, TEXT("table")))
            event->table = datum_string(member);
        else if (text_equal(member->name, TEXT("connector")))
            connector = datum_string(member);
        else if (text_equal(member->name, TEXT("ts_ms")))
            json_integer(member, &event->facts.commit_time_ms);
        else if (text_equal(member->name, TEXT("server_id")))
            json_integer(member, &event->facts.server_id);
        else if (text_equal(member->name, TEXT("snapshot")))
            event->is_snapshot = member->kind != DATUM_NULL && !text_equal(member->text, TEXT("false"));
    }
    /* SeaTunnel's name for it, and Vitess's. */
    if (event->database.size == 0)
        event->database = datum_string(datum_member(source, connector.size > 0 ? "keyspace" : "database"));
    /* Debezium always names its connector; Flink and SeaTunnel never do. */
    change_set_spelling(reading, DIALECT_DEBEZIUM, connector.size > 0);
    if (connector.size == 0 && datum_member(source, "lsn"))
        connector = TEXT("postgresql");
    return change_check_origin(reading, connector);
}

/* Parses the Kafka key, which holds the primary key's columns. NULL if there is none that can be read. */
static const struct datum *read_key(const struct change_reading *reading, const struct datum **schema)
{
    struct error unread;
    struct text text = reading->message->key;
    *schema = NULL;
    const struct datum *key =
        text.size > 0 ? change_parse_json(reading->parser->inner_json, text, schema, &unread) : NULL;
    return datum_is(key, DATUM_OBJECT) ? key : NULL;
}

/* A change of the primary key comes as a delete and an insert, so an update leaves it as it was. */
static bool set_update(const struct change_reading *reading, const struct datum *after,
                       const struct datum *before)
{
    const struct datum *schema;
    reading->event->operation = CHANGE_UPDATE;
    if (!datum_is(before, DATUM_OBJECT))
        reading->event->key_columns = read_key(reading, &schema);
    return change_set_only_row(reading, after, before);
}

static bool read_schema_change(const struct change_reading *reading)
{
    const struct datum *record = reading->root;
    const struct datum *history = datum_member(record, "historyRecord");
    if (history && !(record = json_parse(reading->parser->inner_json, history->text, reading->error)))
        return error_prefix(reading->error, "in historyRecord");
    struct text database = datum_string(datum_member(record, "databaseName"));
    if (database.size > 0)
        reading->event->database = database;
    bool drops = false;
    DATUM_FOR_EACH (change, datum_member(record, "tableChanges")) {
        drops |= text_is(datum_string(datum_member(change, "type")), "DROP");
    }
    return change_set_ddl(reading, datum_string(datum_member(record, "ddl")), drops);
}

static bool read_operation(const struct change_reading *reading, struct text operation)
{
    struct change_event *event = reading->event;
    const struct datum *root = reading->root;
    const struct datum *before = datum_member(root, "before");
    const struct datum *after = datum_member(root, "after");
    if (!change_set_operation(event, operation)) {
        event->is_snapshot = false;
        if (name_equal(operation, TEXT("t")) || name_equal(operation, TEXT("truncate")))
            return change_set_ddl(reading, TEXT(""), true);
        return error_set(reading->error, "unknown Debezium op \"%.*s\"", (int)MIN(operation.size, 40),
                         operation.data);
    }
    if (datum_is(datum_member(root, "isHeartbeat"), DATUM_TRUE))
        change_set_operation(event, TEXT("heartbeat"));
    bool has_old_row = datum_is(before, DATUM_OBJECT) && before->count > 0;
    if (event->operation == CHANGE_UPDATE || (event->operation == CHANGE_INSERT && has_old_row))
        return set_update(reading, after, before);
    bool takes_before = event->operation == CHANGE_DELETE && datum_is(before, DATUM_OBJECT);
    return event->operation == CHANGE_NOTHING ||
           change_set_only_row(reading, takes_before ? before : after, NULL);
}

bool debezium_read(const struct change_reading *reading)
{
    struct change_event *event = reading->event;
    event->facts.format = MESSAGE_DEBEZIUM;
    const struct datum *source = datum_member(reading->root, "source");
    if (!read_source(reading, datum_is(source, DATUM_OBJECT) ? source : NULL))
        return false;
    const struct datum *operation = datum_member(reading->root, "op");
    return datum_is(operation, DATUM_STRING) ? read_operation(reading, operation->text)
                                             : read_schema_change(reading);
}

/* A field that `add.fields` put in the row, where it may be named with or without "source_". */
static const struct datum *find_added_field(const struct change_reading *reading, struct text name)
{
    struct text prefix = text_from(reading->message->feed->field_prefix);
    DATUM_FOR_EACH (field, reading->root) {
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
    const struct datum *schema;
    const struct datum *key = read_key(reading, &schema);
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
    if (datum_member(reading->root, "type") && datum_member(reading->root, "table") &&
        change_has_data_rows(reading->root))
        return error_set(reading->error,
                         "the message is a Canal or Maxwell event, but its topic has `format: "
                         "flattened` under `topics`");
    if (!change_check_origin(reading, datum_string(find_added_field(reading, TEXT("connector")))))
        return false;
    event->database = datum_string(find_added_field(reading, TEXT("db")));
    event->table = datum_string(find_added_field(reading, TEXT("table")));
    json_integer(find_added_field(reading, TEXT("source_ts_ms")), &event->facts.commit_time_ms);

    struct text operation = datum_string(find_added_field(reading, TEXT("op")));
    const struct datum *deleted = datum_member(reading->root, "__deleted");
    event->is_snapshot = text_is(operation, "r");
    if (text_is(operation, "d") || (deleted && text_is(deleted->text, "true")))
        event->operation = CHANGE_DELETE;
    else if (event->is_snapshot || text_is(operation, "c"))
        event->operation = CHANGE_INSERT;
    else
        return set_update(reading, reading->root, NULL);
    return change_set_only_row(reading, reading->root, NULL);
}
