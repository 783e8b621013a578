#include "worker/changes/producers.h"

bool maxwell_recognise(const struct datum *root)
{
    struct text type = datum_string(datum_member(root, "type"));
    return type.size > 0 && g_ascii_islower(type.data[0]) && datum_member(root, "database") &&
           !datum_member(root, "encrypted");
}

bool maxwell_read(const struct change_reading *reading)
{
    const struct datum *root = reading->root;
    struct change_event *event = reading->event;
    event->facts.format = MESSAGE_MAXWELL;
    event->database = datum_string(datum_member(root, "database"));
    event->table = datum_string(datum_member(root, "table"));
    json_integer(datum_member(root, "server_id"), &event->facts.server_id);
    change_set_commit_time(event, datum_member(root, "ts"));

    struct text type = datum_string(datum_member(root, "type"));
    if (change_set_operation(event, type)) {
        change_set_spelling(reading, DIALECT_MAXWELL, false);
        return event->operation == CHANGE_NOTHING || change_set_data_rows(reading);
    }
    if (text_starts_with(type, TEXT("table-")) || text_starts_with(type, TEXT("database-")))
        return change_set_ddl(reading, datum_string(datum_member(root, "sql")), text_is(type, "table-drop"));
    return error_set(reading->error, "unknown Maxwell type \"%.*s\"", (int)MIN(type.size, 40), type.data);
}
