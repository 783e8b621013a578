#include "common/log_position.h"
#include "common/sql/name.h"
#include "worker/changes/producers.h"

/* MySQL allows 64 characters. */
enum { LONGEST_NAME = 1024 };

struct change_parser *change_parser_new(GTimeZone *application_zone)
{
    struct change_parser *parser = g_new(struct change_parser, 1);
    *parser = (struct change_parser){
        .message_json = json_parser_new(),
        .inner_json = json_parser_new(),
        .column_json = json_parser_new(),
        .types = message_types_cache_new(),
        .application_zone = application_zone,
        .utc = g_time_zone_new_utc(),
        .table_changes = g_array_new(FALSE, FALSE, sizeof(struct table_change)),
        .rows = g_array_new(FALSE, FALSE, sizeof(struct change_row)),
    };
    return parser;
}

void change_parser_free(struct change_parser *parser)
{
    json_parser_free(parser->message_json);
    json_parser_free(parser->inner_json);
    json_parser_free(parser->column_json);
    message_types_cache_free(parser->types);
    arena_free(&parser->layouts.arena);
    g_array_unref(parser->rows);
    g_time_zone_unref(parser->utc);
    g_array_unref(parser->table_changes);
    arena_free(&parser->arena);
    g_free(parser);
}

void change_parser_release_memory(struct change_parser *parser)
{
    struct json_parser **parsers[] = {&parser->message_json, &parser->inner_json, &parser->column_json};
    for (size_t i = 0; i < G_N_ELEMENTS(parsers); i++) {
        json_parser_free(*parsers[i]);
        *parsers[i] = json_parser_new();
    }
    arena_free(&parser->arena);
}

bool change_set_operation(struct change_event *event, struct text word)
{
    /* An update may come as two messages, which delete the same keys as a delete and an insert do. */
    static const struct {
        const char *words[7];
        enum change_operation operation;
        bool is_snapshot;
    } operations[] = {
        {{"u", "update", "upsert", "replace"}, CHANGE_UPDATE, false},
        {{"c", "insert", "i", "update_after", "update after", "+i", "+u"}, CHANGE_INSERT, false},
        {{"d", "delete", "update_before", "update before", "-d", "-u"}, CHANGE_DELETE, false},
        {{"r", "read", "init", "bootstrap-insert"}, CHANGE_INSERT, true},
        {{"init_ddl", "bootstrap-start", "bootstrap-complete"}, CHANGE_NOTHING, true},
        {{"m", "heartbeat", "mheartbeat", "tidb_watermark"}, CHANGE_NOTHING, false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(operations); i++) {
        for (size_t j = 0; j < G_N_ELEMENTS(operations[i].words) && operations[i].words[j]; j++) {
            if (!name_equal(word, text_from(operations[i].words[j])))
                continue;
            event->operation = operations[i].operation;
            event->is_heartbeat = event->operation == CHANGE_NOTHING && !operations[i].is_snapshot;
            /* Debezium 1.1 marks a snapshot's rows only in their `source`. */
            event->is_snapshot =
                operations[i].is_snapshot || (event->is_snapshot && event->operation == CHANGE_INSERT);
            return true;
        }
    }
    return false;
}

void change_set_spelling(const struct change_reading *reading, enum producer_dialect dialect, bool is_sure)
{
    enum producer_dialect stated = reading->message->feed->producer;
    struct value_source *values = &reading->event->values;
    values->dialect = stated == DIALECT_UNSTATED ? dialect : stated;
    values->is_dialect_sure = stated != DIALECT_UNSTATED || is_sure;
    /* Maxwell writes UTC, and only its bootstrap follows the zone of its JVM. */
    if (values->dialect != DIALECT_MAXWELL || (reading->event->is_snapshot && values->producer_zone))
        return;
    values->other_zone = values->is_dialect_sure ? NULL : values->producer_zone;
    values->producer_zone = reading->parser->utc;
}

void change_set_commit_time(struct change_event *event, const struct datum *time)
{
    const int64_t least_ms = INT64_C(100) * 1000 * 1000 * 1000; /* 1973, or as seconds the year 5138 */
    int64_t number;
    if (json_integer(time, &number) && number > 0)
        event->facts.commit_time_ms = number < least_ms ? number * 1000 : number;
}

bool change_check_origin(const struct change_reading *reading, struct text name)
{
    static const char *const family[] = {"*mysql*",  "mariadb", "ticdc",  "tidb",  "oceanbase",
                                         "polardb*", "taurus*", "tdsql*", "vitess"};
    for (size_t i = 0; name.size > 0 && i < G_N_ELEMENTS(family); i++) {
        if (name_matches(text_from(family[i]), name))
            return true;
    }
    return name.size == 0 ||
           error_set(
               reading->error,
               "the event is from \"%.*s\", and only those of MySQL and its relatives can be read; take "
               "its topic out of `change_topics`",
               (int)MIN(name.size, 40), name.data);
}

/* The topic's settings outrank the message, which outranks the topic's name. */
static bool complete_table_name(const struct change_reading *reading)
{
    const struct producer_settings *feed = reading->message->feed;
    struct change_event *event = reading->event;
    if (feed->table_text) {
        event->database = feed->database;
        event->table = feed->table;
    } else if (event->database.size == 0 || event->table.size == 0) {
        struct text topic = reading->message->topic;
        struct text table = name_take_last_part(&topic);
        event->table = event->table.size > 0 ? event->table : table;
        event->database = event->database.size > 0 ? event->database : name_take_last_part(&topic);
        /* Kafka Connect, which flattens rows, does name its topics so. */
        event->is_named_by_topic = event->facts.format != MESSAGE_FLATTENED;
    }
    if (event->database.size == 0 || event->table.size == 0)
        return error_set(reading->error, CHANGE_LACKS_TABLE);
    return MAX(event->database.size, event->table.size) <= LONGEST_NAME ||
           error_set(reading->error, "the table's name is longer than the limit of %d bytes", LONGEST_NAME);
}

/* Checks a row, completes its table's name, and stores the row. `previous` may be NULL or JSON's null. */
static bool change_set_row(const struct change_reading *reading, struct change_row *row,
                           const struct datum *current, const struct datum *previous)
{
    if (datum_is(previous, DATUM_NULL))
        previous = NULL;
    if (!complete_table_name(reading))
        return false;
    if (!datum_is(current, DATUM_OBJECT) || (previous && previous->kind != DATUM_OBJECT))
        return error_set(reading->error, "the change event's row is missing, or is not an object");
    /* Flattening adds a few fields of its own. */
    if (MAX(current->count, previous ? previous->count : 0) > 2 * TABLE_MOST_COLUMNS)
        return error_set(reading->error, "the row has more than the limit of %d columns", TABLE_MOST_COLUMNS);
    *row = (struct change_row){current, previous};
    return true;
}

bool change_set_only_row(const struct change_reading *reading, const struct datum *current,
                         const struct datum *previous)
{
    reading->event->rows = &reading->parser->only_row;
    reading->event->row_count = 1;
    return change_set_row(reading, &reading->parser->only_row, current, previous);
}

/* Rows come as an array, or as one object. */
static size_t count_rows(const struct datum *rows)
{
    return datum_is(rows, DATUM_ARRAY) ? rows->count : datum_is(rows, DATUM_OBJECT);
}

static const struct datum *first_row(const struct datum *rows)
{
    return datum_is(rows, DATUM_ARRAY) ? datum_first(rows) : rows;
}

bool change_has_data_rows(const struct datum *root)
{
    return count_rows(datum_member(root, "data")) > 0 || count_rows(datum_member(root, "old")) > 0;
}

bool change_set_data_rows(const struct change_reading *reading)
{
    struct change_event *event = reading->event;
    const struct datum *data = datum_member(reading->root, "data");
    const struct datum *old = datum_member(reading->root, "old");
    /* An UPDATE_AFTER may bring the old row itself. */
    if (event->operation == CHANGE_INSERT && count_rows(old) > 0 && first_row(old)->count > 0)
        event->operation = CHANGE_UPDATE;
    if (event->operation == CHANGE_DELETE && count_rows(old) > 0 &&
        (count_rows(data) == 0 || first_row(data)->count == 0))
        data = old;
    size_t count = count_rows(data);
    /* Canal leaves out the entry of a row with no old values, after which none can be matched to its row. */
    const struct datum *previous =
        event->operation == CHANGE_UPDATE && count > 0 && count_rows(old) == count ? first_row(old) : NULL;
    const struct datum *current = count > 0 ? first_row(data) : NULL;
    event->previous_is_partial = true;
    if (count <= 1)
        return change_set_only_row(reading, current, previous);
    struct change_row *rows = arena_allocate(&reading->parser->arena, count * sizeof *rows);
    for (event->rows = rows; event->row_count < count; current += current->span) {
        if (!change_set_row(reading, &rows[event->row_count++], current, previous))
            return false;
        if (previous)
            previous += previous->span;
    }
    return true;
}

/* DDL names the table as its rows' messages do, which the topic's `table` overrides. */
static void rename_own_table(const struct change_reading *reading, GArray *changes)
{
    const struct producer_settings *feed = reading->message->feed;
    struct text own = reading->event->table;
    for (size_t i = 0; feed->table_text && i < changes->len; i++) {
        struct table_change *change = &g_array_index(changes, struct table_change, i);
        if (change->table.size > 0 && name_equal(change->table, own.size > 0 ? own : feed->table) &&
            (own.size > 0 || change->database.size == 0)) {
            change->database = feed->database;
            change->table = feed->table;
        }
    }
}

bool change_set_ddl(const struct change_reading *reading, struct text sql, bool replaces)
{
    enum { MOST_TABLE_CHANGES = 100000 };
    struct change_event *event = reading->event;
    GArray *changes = g_array_set_size(reading->parser->table_changes, 0);
    if (!ddl_find_changes(sql, event->database, changes, &reading->parser->arena) && replaces) {
        if (!complete_table_name(reading))
            return false;
        /* Only a TRUNCATE comes without its statement. */
        struct table_change own = {.kind = TABLE_REPLACED,
                                   .database = event->database,
                                   .table = event->table,
                                   .keeps_columns = sql.size == 0};
        g_array_append_val(changes, own);
    }
    rename_own_table(reading, changes);
    if (changes->len > MOST_TABLE_CHANGES)
        return error_set(reading->error, "the statement names more than the limit of %d tables",
                         MOST_TABLE_CHANGES);
    event->operation = CHANGE_TABLES;
    event->table_changes = (const struct table_change *)changes->data;
    event->table_change_count = changes->len;
    return true;
}

bool change_set_types(const struct change_reading *reading, const struct datum *node)
{
    if (!datum_is(node, DATUM_SKIPPED) && !datum_is(node, DATUM_OBJECT))
        return true;
    reading->event->types = message_types_read(reading->parser->types, node->text, reading->error);
    return reading->event->types != NULL;
}

const struct datum *change_parse_json(struct json_parser *json, struct text text, const struct datum **schema,
                                      struct error *error)
{
    static const struct text types[] = {{"schema", 6}, {"mysqlType", 9}, {"sqlType", 7}};
    const struct datum *root = json_parse_skipping(json, text, types, G_N_ELEMENTS(types), error);
    *schema = NULL;
    if (!root || root->count > 2)
        return root;
    const struct datum *payload = datum_member(root, "payload");
    const struct datum *described = datum_member(root, "schema");
    if (!(datum_is(payload, DATUM_OBJECT) || datum_is(payload, DATUM_NULL)) ||
        (root->count == 2 && !described))
        return root;
    *schema = described;
    return payload;
}

/* Kafka Connect writes the schema first, the same in each message, so only the payload needs parsing. */
static bool parse_payload_alone(struct change_reading *reading, struct text text)
{
    const struct text opening = TEXT("{\"schema\":");
    const struct text follower = TEXT(",\"payload\":");
    if (!text_starts_with(text, opening) || text.data[text.size - 1] != '}')
        return false;
    struct text inside = {text.data + opening.size, text.size - opening.size - 1};
    const struct message_types *types = message_types_recognise(reading->parser->types, inside, follower);
    if (!types)
        return false;
    size_t start = types->source.size + follower.size;
    reading->root = json_parse(reading->parser->message_json,
                               (struct text){inside.data + start, inside.size - start}, reading->error);
    if (!datum_is(reading->root, DATUM_OBJECT))
        return false;
    reading->event->types = types;
    return true;
}

static bool parse_value(struct change_reading *reading)
{
    struct text value = reading->message->value;
    struct text text = text_trim(value);
    if (text.size == 0 || text_equal(text, TEXT("null")))
        return true;
    if (text.data[0] != '{' && text.data[0] != '[' && text.data[0] != '"')
        return foreign_encoding_refuse(value, "JSON", reading->error);
    if (parse_payload_alone(reading, text))
        return true;
    const struct datum *schema;
    const struct datum *root =
        change_parse_json(reading->parser->message_json, text, &schema, reading->error);
    if (!root)
        return false;
    reading->root = root->kind == DATUM_NULL ? NULL : root;
    return change_set_types(reading, schema);
}

static enum change_result refuse_unknown(const struct datum *root, struct error *error)
{
    if (root->kind == DATUM_ARRAY && root->count > 0 && datum_is(datum_first(root), DATUM_OBJECT)) {
        error_write(error, "the message is an array of objects; each event must be a message of its own");
        return CHANGE_REFUSED;
    }
    if (datum_member(root, "encrypted") || (datum_member(root, "iv") && datum_member(root, "bytes"))) {
        error_write(error, "the message is encrypted by Maxwell; set encrypt=none");
        return CHANGE_REFUSED;
    }
    if (datum_member(datum_member(root, "metadata"), "operation")) {
        error_write(
            error,
            "the message is from AWS DMS, whose format is not supported; use Debezium, Canal or Maxwell");
        return CHANGE_REFUSED;
    }
    error_write(
        error,
        "the message is not a Debezium, Canal or Maxwell event; have the producer write one of those, or for "
        "flattened Debezium rows set `format: flattened` under `topics`");
    return CHANGE_UNRECOGNISED;
}

static enum change_result outcome(bool is_read)
{
    return is_read ? CHANGE_READ : CHANGE_REFUSED;
}

enum change_result change_parse(struct change_parser *parser, const struct change_message *message,
                                struct change_event *event, struct error *error)
{
    if (parser->arena.blocks)
        arena_reset(&parser->arena);
    *event = (struct change_event){
        .database = TEXT(""),
        .table = TEXT(""),
        .values = {.feed = message->feed,
                   .producer_zone = message->feed->time_zone,
                   .application_zone = parser->application_zone,
                   .arena = &parser->arena,
                   .json = parser->column_json},
    };
    struct change_reading reading = {parser, message, NULL, event, error};
    if (log_is_binlog(message->topic))
        return outcome(binlog_record_read(&reading));
    if (!parse_value(&reading))
        return CHANGE_UNPARSED;
    const struct datum *root = reading.root;
    bool is_flattened = message->feed->format == FEED_FLATTENED;
    if (debezium_recognise(root, !is_flattened))
        return outcome(debezium_read(&reading));
    if (is_flattened)
        return outcome(debezium_read_flattened(&reading));
    if (canal_recognise(root))
        return outcome(canal_read(&reading));
    if (maxwell_recognise(root))
        return outcome(maxwell_read(&reading));
    event->is_heartbeat = root && root->count == 1 && datum_member(root, "ts_ms");
    return !root || event->is_heartbeat || debezium_is_transaction_marker(root) ? CHANGE_READ
                                                                                : refuse_unknown(root, error);
}
