#include "worker/invalidate/formats/producers.h"

bool debezium_recognise(const struct json_node *root)
{
    return json_is(json_member(root, "source"), JSON_OBJECT) &&
           (json_is(json_member(root, "op"), JSON_STRING) || json_member(root, "ddl") ||
            json_member(root, "historyRecord"));
}

/* Heartbeats, and the markers of transactions. */
bool debezium_is_bookkeeping(const struct json_node *root)
{
    struct text status = json_string(json_member(root, "status"));
    return (root->count == 1 && json_member(root, "ts_ms")) ||
           ((text_is(status, "BEGIN") || text_is(status, "END")) && json_member(root, "id"));
}

static void read_source(const struct json_node *source, struct change_event *event)
{
    JSON_FOR_EACH (member, source) {
        if (text_equal(member->name, TEXT("db")))
            event->database = json_string(member);
        else if (text_equal(member->name, TEXT("table")))
            event->table = json_string(member);
        else if (text_equal(member->name, TEXT("ts_ms")))
            json_integer(member, &event->facts.commit_time_ms);
        else if (text_equal(member->name, TEXT("file")))
            event->facts.binlog_file = json_string(member);
        else if (text_equal(member->name, TEXT("pos")))
            json_integer(member, &event->facts.binlog_position);
        else if (text_equal(member->name, TEXT("gtid")))
            event->facts.gtid = json_string(member);
        else if (text_equal(member->name, TEXT("snapshot")))
            event->is_snapshot = member->kind != JSON_NULL && !text_equal(member->text, TEXT("false"));
    }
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
    /* A snapshot starts by making up a DROP and a CREATE for each table. */
    if (reading->event->is_snapshot)
        return true;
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
    char letter = operation.size == 1 ? operation.data[0] : '?';
    event->is_snapshot = letter == 'r' || (letter == 'c' && event->is_snapshot);
    switch (letter) {
    case 'c':
    case 'r':
        event->operation = CHANGE_INSERT;
        return change_set_only_row(reading, json_member(root, "after"), NULL);
    case 'u':
        return set_update(reading, json_member(root, "after"), json_member(root, "before"));
    case 'd':
        event->operation = CHANGE_DELETE;
        return change_set_only_row(reading, json_member(root, "before"), NULL);
    case 't':
        return change_set_ddl(reading, TEXT(""), true);
    case 'm': /* TiCDC's watermark */
        event->is_heartbeat = true;
        return true;
    default:
        return error_set(reading->error, "unknown Debezium op \"%.*s\"", (int)MIN(operation.size, 40),
                         operation.data);
    }
}

bool debezium_read(const struct change_reading *reading)
{
    struct change_event *event = reading->event;
    event->facts.format = MESSAGE_DEBEZIUM;
    read_source(json_member(reading->root, "source"), event);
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

/* Takes the last part off a name such as prefix.database.table. */
static struct text take_last_part(struct text *name)
{
    const char *dot = name->size > 0 ? memrchr(name->data, '.', name->size) : NULL;
    size_t start = dot ? (size_t)(dot - name->data) + 1 : 0;
    struct text part = name->size > 0 ? (struct text){name->data + start, name->size - start} : TEXT("");
    name->size = dot ? start - 1 : 0;
    return part;
}

static bool find_flattened_table(const struct change_reading *reading)
{
    const struct feed_settings *feed = reading->message->feed;
    struct change_event *event = reading->event;
    event->database = feed->database;
    event->table = feed->table;
    if (feed->table_text)
        return true;
    struct text topic = reading->message->topic;
    const struct json_node *table = find_added_field(reading, TEXT("table"));
    const struct json_node *database = find_added_field(reading, TEXT("db"));
    event->table = take_last_part(&topic);
    event->database = take_last_part(&topic);
    if (json_is(table, JSON_STRING))
        event->table = table->text;
    if (json_is(database, JSON_STRING))
        event->database = database->text;
    return (event->database.size > 0 && event->table.size > 0) ||
           error_set(reading->error,
                     "neither the flattened row nor its topic names the table; set `table` under `topics`");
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
    if (!find_flattened_table(reading))
        return false;
    if (!reading->root)
        return read_flattened_tombstone(reading);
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
