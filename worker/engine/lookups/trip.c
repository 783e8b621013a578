#include "worker/engine/lookups/trip.h"

#include "worker/rules/unswept.h"

static struct lookup_item *item_at(const struct lookup_trip *trip, size_t index)
{
    return &g_array_index(trip->items, struct lookup_item, index);
}

static struct lookup_statement *write_statements(struct lookup_trip *trip)
{
    struct lookup_statement *statements = ARENA_NEW(&trip->arena, struct lookup_statement, trip->items->len);
    for (unsigned i = 0; i < trip->items->len; i++) {
        const struct lookup_item *item = item_at(trip, i);
        struct text *values = ARENA_NEW(&trip->arena, struct text, item->op->count);
        delete_op_list_keys(item->op, values);
        lookup_read_terms(item->op->detail, item->settings, &statements[i].terms);
        statements[i].values = values;
        statements[i].count = item->op->count;
        statements[i].most_rows = lookup_sizing_rows(&trip->sizing, item->op->count, trip->round.values);
    }
    return statements;
}

static void list_effects(struct lookup_trip *trip, struct lookup_item *item,
                         const struct lookup_statement *statement, bool sweeps)
{
    struct effect_list list = {.effects = trip->effects,
                               .arena = &trip->arena,
                               .protected_keys = trip->protected_keys,
                               .piece_end = SIZE_MAX};
    struct error fault;
    item->first_effect = trip->effects->len;
    if (sweeps
            ? !lookup_add_sweeps(&statement->terms, item->settings->on_gap, &list, &fault)
            : !lookup_add_rows(&statement->terms, &statement->rows, item->settings->time_zone, &list, &fault))
        unswept_report(statement->terms.rule->name, fault.message);
    item->effect_count = trip->effects->len - item->first_effect;
    trip->round.bytes += list.cursor.bytes + item->effect_count * sizeof(struct effect);
}

static void take_rows(struct lookup_trip *trip, struct lookup_item *item,
                      const struct lookup_statement *statement)
{
    const struct mysql_result *rows = &statement->rows;
    bool has_more = trip->cursor ? !trip->cursor->is_at_end : rows->row_count > statement->most_rows;
    item->outcome = has_more ? LOOKUP_HAS_MORE_ROWS : LOOKUP_ANSWERED;
    trip->round.is_too_large |= has_more;
    trip->round.rows += rows->row_count;
    for (size_t i = 0; i < rows->row_count * rows->column_count; i++)
        trip->round.bytes += sizeof *rows->cells + rows->cells[i].size;
    list_effects(trip, item, statement, false);
}

/* A row can hold what the column that it is compared with can't, such as an emoji for latin1. No row then
 * matches. The same error can come of a found row, but then not from the plan; or of the SQL itself, but then
 * for any value. */
static bool is_value_impossible(struct lookup_trip *trip, struct lookup_statement statement)
{
    const struct mysql_connection *connection = lookup_reader_connection(trip->reader);
    struct error ignored;
    statement.wants_plan = true;
    if (!statement.terms.tail.data ||
        lookup_reader_read(trip->reader, &statement, 1, &trip->arena, &ignored) ||
        !mysql_failure_is_of_literal(mysql_connection_error_code(connection)))
        return false;
    statement.values = &TEXT("NULL");
    return lookup_reader_read(trip->reader, &statement, 1, &trip->arena, &ignored);
}

static void sweep(struct lookup_trip *trip, struct lookup_item *item,
                  const struct lookup_statement *statement)
{
    item->outcome = LOOKUP_ANSWERED;
    trip->has_swept = true;
    list_effects(trip, item, statement, true);
}

static bool is_database_gone(struct lookup_trip *trip, struct text name)
{
    enum { UNKNOWN_DATABASE = 1049 };
    struct mysql_connection *connection = lookup_reader_connection(trip->reader);
    struct error ignored;
    return mysql_connection_is_open(connection) &&
           !mysql_connection_run(connection, &ignored, "USE %n", arena_copy(&trip->arena, name).data) &&
           mysql_connection_error_code(connection) == UNKNOWN_DATABASE;
}

/* Waiting helps no value that MySQL refuses, no shard that has been dropped, and no SQL that a reload has
 * replaced, so those are swept. */
static void take_failure(struct lookup_trip *trip, const struct lookup_statement *statements)
{
    enum mysql_failure failure = mysql_connection_failure(lookup_reader_connection(trip->reader));
    bool is_refused = failure == MYSQL_FAILURE_ROW;
    if (is_refused && trip->round.values == 1 && is_value_impossible(trip, *statements))
        return;
    if (failure == MYSQL_FAILURE_MISSING && trip->items->len == 1 && !item_at(trip, 0)->op->is_early &&
        is_database_gone(trip, statements->terms.database)) {
        sweep(trip, item_at(trip, 0), statements);
        return;
    }
    trip->may_pass = mysql_failure_is_passing(failure);
    trip->round.is_too_large = failure != MYSQL_FAILURE_MISSING && failure != MYSQL_FAILURE_ACCESS;
    for (unsigned i = 0; i < trip->items->len; i++) {
        struct lookup_item *item = item_at(trip, i);
        if (item->op->is_early ||
            (is_refused ? trip->round.values > 1 : trip->may_pass || !item->is_retired)) {
            item->outcome = is_refused ? LOOKUP_REFUSED : LOOKUP_FAILED;
            trip->has_failed |= !is_refused;
            continue;
        }
        sweep(trip, item, &statements[i]);
    }
}

void lookup_trip_run(struct lookup_trip *trip)
{
    struct lookup_statement *statements = write_statements(trip);
    /* A primary that was replaced before a change knows nothing of it. */
    mysql_connection_confirm_address(lookup_reader_connection(trip->reader), trip->newest_ms);
    bool is_read =
        trip->cursor
            ? lookup_reader_read_page(trip->reader, statements, trip->cursor, &trip->arena, &trip->error)
            : lookup_reader_read(trip->reader, statements, trip->items->len, &trip->arena, &trip->error);
    if (!is_read)
        take_failure(trip, statements);
    for (unsigned i = 0; is_read && i < trip->items->len; i++)
        take_rows(trip, item_at(trip, i), &statements[i]);
}
