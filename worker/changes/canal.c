#include "common/sql/name.h"
#include "worker/changes/producers.h"

/* Canal writes these in every message, and so do the services that copy its format. Flink and SeaTunnel
 * borrow no more than `type`, `data` and `old` and the names, and keep their own spelling of values. */
static bool has_whole_envelope(const struct datum *root)
{
    return datum_member(root, "isDdl") || datum_member(root, "mysqlType") || datum_member(root, "es");
}

/* Maxwell always names the database, and leaves `old` out when there is none. */
static bool has_maxwell_envelope(const struct datum *root, struct text type)
{
    const struct datum *old = datum_member(root, "old");
    return g_ascii_islower(type.data[0]) && datum_is(datum_member(root, "database"), DATUM_STRING) &&
           !datum_is(datum_member(root, "data"), DATUM_ARRAY) && (!old || old->kind == DATUM_OBJECT);
}

bool canal_recognise(const struct datum *root)
{
    struct text type = datum_string(datum_member(root, "type"));
    if (type.size == 0 || has_whole_envelope(root))
        return type.size > 0 || datum_member(root, "isDdl");
    if (has_maxwell_envelope(root, type))
        return false;
    if (change_set_operation(&(struct change_event){0}, type))
        return datum_member(root, "data") || datum_member(root, "old") || datum_member(root, "sql") ||
               name_matches(TEXT("*heartbeat"), type);
    return g_ascii_isupper(type.data[0]) &&
           (datum_is(datum_member(root, "data"), DATUM_ARRAY) || datum_member(root, "sql"));
}

static bool check_rows_are_whole(const struct change_reading *reading)
{
    const struct datum *tidb = datum_member(reading->root, "_tidb");
    if (datum_is(datum_member(tidb, "onlyHandleKey"), DATUM_TRUE) ||
        datum_string(datum_member(tidb, "claimCheckLocation")).size > 0)
        return error_set(reading->error,
                         "TiCDC cut the row down to its key; raise max-message-bytes, and set "
                         "large-message-handle-option to none");
    return true;
}

static bool read_other_type(const struct change_reading *reading, struct text type)
{
    const struct datum *root = reading->root;
    if (type.size == 0 && change_has_data_rows(root))
        return error_set(reading->error,
                         "the event has rows but no `type`, as in CloudCanal's own format; have "
                         "the producer write Canal JSON");
    if (change_has_data_rows(root))
        return error_set(reading->error, "unknown Canal type \"%.*s\"", (int)MIN(type.size, 40), type.data);
    return change_set_ddl(reading, datum_string(datum_member(root, "sql")),
                          name_equal(type, TEXT("TRUNCATE")) || name_equal(type, TEXT("ERASE")) ||
                              name_equal(type, TEXT("RENAME")));
}

bool canal_read(const struct change_reading *reading)
{
    const struct datum *root = reading->root;
    struct change_event *event = reading->event;
    event->facts.format = MESSAGE_CANAL;
    event->database = datum_string(datum_member(root, "database"));
    event->table = datum_string(datum_member(root, "table"));
    change_set_commit_time(event, datum_member(root, "es"));
    if (!change_check_origin(reading, datum_string(datum_member(root, "dbType"))) ||
        !check_rows_are_whole(reading))
        return false;

    struct text type = datum_string(datum_member(root, "type"));
    if (!change_set_operation(event, type))
        return read_other_type(reading, type);
    if (datum_is(datum_member(root, "isHeartbeat"), DATUM_TRUE))
        change_set_operation(event, TEXT("heartbeat"));
    if (event->operation == CHANGE_NOTHING)
        return true;
    bool is_canal = has_whole_envelope(root);
    change_set_spelling(reading, is_canal ? DIALECT_CANAL : DIALECT_FLINK, !is_canal);
    if (change_has_data_rows(root))
        return change_set_data_rows(reading) && change_set_types(reading, datum_member(root, "mysqlType"));

    struct text sql = datum_string(datum_member(root, "sql"));
    event->operation = sql.size > 0 ? CHANGE_STATEMENT : CHANGE_NOTHING;
    return sql.size > 0 || datum_is(datum_member(root, "data"), DATUM_ARRAY) ||
           error_set(reading->error, "the Canal event's `data` holds no rows");
}
