#include "worker/changes/table_types.h"

#include "common/sql/name.h"

bool column_type_is_complete(const struct column_type *type)
{
    if (!type || !type->is_declared)
        return false;
    bool lacks_labels = (type->kind == COLUMN_ENUM || type->kind == COLUMN_SET) && type->label_count == 0;
    return !lacks_labels && type->padded_to >= 0;
}

bool column_type_may_hide_zerofill(const struct column_type *type)
{
    return !type->is_declared && (type->kind == COLUMN_INTEGER || type->kind == COLUMN_DECIMAL ||
                                  type->kind == COLUMN_FLOAT || type->kind == COLUMN_DOUBLE);
}

/* False when the table has been altered since the message was written. */
static bool can_be_sent_as(const struct column_type *declared, const struct column_type *sent)
{
    switch (sent->kind) {
    case COLUMN_TEXT: /* converters can make a string of anything */
        return true;
    case COLUMN_INTEGER:
        return declared->kind == COLUMN_INTEGER || declared->kind == COLUMN_BIT ||
               declared->kind == COLUMN_YEAR;
    case COLUMN_DECIMAL:
        return declared->kind == COLUMN_DECIMAL
                   ? sent->scale == SCALE_UNSTATED || declared->scale == sent->scale
                   : declared->kind == COLUMN_INTEGER && sent->scale == 0;
    case COLUMN_FLOAT:
    case COLUMN_DOUBLE:
        return declared->kind == COLUMN_FLOAT || declared->kind == COLUMN_DOUBLE ||
               declared->kind == COLUMN_DECIMAL;
    case COLUMN_JSON: /* MariaDB's is a LONGTEXT */
        return declared->kind == COLUMN_JSON || declared->kind == COLUMN_TEXT;
    default:
        return declared->kind == sent->kind;
    }
}

struct column_type column_type_combine(const struct column_type *configured,
                                       const struct column_type *message, const struct column_type *catalog)
{
    const struct column_type *best = configured;
    if (!best && catalog && !column_type_is_complete(message) &&
        (!message || can_be_sent_as(catalog, message)))
        best = catalog;
    if (!best)
        best = message;
    struct column_type type = best ? *best : (struct column_type){.scale = SCALE_UNSTATED};
    if (message && !message->is_declared) {
        type.sent_as = message->kind;
        type.sent_scale = message->scale;
        type.ticks_per_second = message->ticks_per_second;
    } else if (message && type.kind == message->kind && !column_type_is_complete(&type)) {
        type = column_type_is_complete(message) ? *message : type;
    }
    return type;
}

const struct column_type *table_types_find(const struct table_types *table, struct text column)
{
    for (size_t i = 0; table && i < table->count; i++) {
        if (name_equal(table->names[i], column))
            return table->types[i].kind == COLUMN_UNKNOWN ? NULL : &table->types[i];
    }
    return NULL;
}

void table_types_reserve(struct table_types *table, size_t count, struct arena *arena)
{
    *table = (struct table_types){.names = ARENA_NEW(arena, struct text, count),
                                  .types = ARENA_NEW(arena, struct column_type, count),
                                  .definitions = ARENA_NEW(arena, struct column_definition, count)};
}

void table_types_add(struct table_types *table, struct text column, struct column_type type,
                     struct arena *arena)
{
    table->names[table->count] = arena_copy(arena, column);
    table->types[table->count++] = type;
}

void table_types_declare(struct table_types *table, struct text column, struct text declaration,
                         struct arena *arena)
{
    struct column_type type;
    struct error unread;
    bool is_known = column_type_parse(declaration, &type, arena, &unread);
    table->definitions[table->count] =
        (struct column_definition){.type = arena_copy(arena, declaration), .inherits_character_set = true};
    table_types_add(table, column, is_known ? type : (struct column_type){0}, arena);
}
