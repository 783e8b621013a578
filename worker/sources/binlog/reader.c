#include "worker/sources/binlog/reader.h"

#include "common/backoff.h"
#include "common/clock.h"
#include "common/mysql/dump.h"
#include "common/sql/name.h"
#include "worker/sources/binlog/parents.h"

enum {
    SURVEY_INTERVAL_MS = 1000,
    BACKLOG_REPORT_BYTES = 16 * 1024,
    XA_HISTORY_MS = 15 * 60 * 1000,
    /* An error of the server's may pass, as when a file is purged while it is opened. */
    MOST_REFUSALS = 2,
};

struct dump_reader {
    struct binlog_server *server;
    const struct binlog_reading *reading;
    const struct binlog_reader_events *events;
    struct binlog_stop *stop;
    struct scanner scanner;
    struct binlog_parents parents;
    bool is_placed, has_stopped;
    int64_t survey_ms, unread_bytes;
    int64_t refused_offset;
    int refusals; /* in a row, at that place */
    struct backoff backoff;
};

static bool wants(void *context, struct text database, struct text table)
{
    const struct binlog_reading *reading = ((struct dump_reader *)context)->reading;
    if (reading->table)
        return name_equal(database, text_from(reading->database)) &&
               name_equal(table, text_from(reading->table));
    const struct rule_settings *rules = rule_settings_of(reading->configuration);
    for (size_t i = 0; i < rules->rules.count; i++) {
        if (rule_matches_table(rules_at(rules, i), database, table))
            return true;
    }
    return false;
}

static bool is_parent(void *context, struct text database, struct text table, bool is_delete)
{
    return binlog_parents_has(&((struct dump_reader *)context)->parents, database, table, is_delete);
}

static bool take_ddl(void *context, struct text statement, const struct table_change *change, bool is_alone,
                     struct error *error)
{
    struct dump_reader *reader = context;
    return binlog_parents_take_ddl(&reader->parents, reader->server, scanner_offset(&reader->scanner),
                                   statement, change, is_alone, error);
}

static bool read_catalog(void *context, const char *database, const char *table, struct mysql_table *catalog,
                         struct arena *arena, struct error *error)
{
    struct dump_reader *reader = context;
    return mysql_catalog_read_columns(reader->server->queries, database, table, catalog, arena, error) &&
           binlog_server_find_end(reader->server, &reader->scanner.end, error);
}

/* Returns false, as for any other end of a dump. */
static bool stop_for(struct dump_reader *reader, enum binlog_stop_cause cause)
{
    reader->stop->cause = cause;
    reader->has_stopped = true;
    return false;
}

static bool pass_record(void *context, const struct scanned_record *record)
{
    struct dump_reader *reader = context;
    return reader->events->record(reader->events->context, record) || stop_for(reader, BINLOG_WAS_STOPPED);
}

static void report_progress(const struct dump_reader *reader)
{
    const struct scanner *scanner = &reader->scanner;
    int64_t offset = scanner_offset(scanner);
    reader->events->progress(
        reader->events->context,
        &(struct binlog_progress){scanner->place, scanner->place_time_ms, offset,
                                  MAX(scanner->end.offset, offset),
                                  offset < scanner->end.offset ? reader->unread_bytes : 0});
}

static bool survey(struct dump_reader *reader, struct error *error)
{
    struct scanner *scanner = &reader->scanner;
    int64_t offset = scanner->is_checked ? scanner_offset(scanner) : scanner->place.offset;
    if (!binlog_server_find_end(reader->server, &scanner->end, error) ||
        (binlog_file_of(offset) < binlog_file_of(scanner->end.offset) &&
         !binlog_server_list_files(reader->server, error)))
        return false;
    reader->unread_bytes = binlog_server_bytes_between(reader->server, offset, scanner->end.offset);
    reader->survey_ms = clock_monotonic_ms() + SURVEY_INTERVAL_MS;
    bool has_changed = false;
    return (reader->parents.keys && !scanner->is_checked) ||
           (binlog_parents_refresh(&reader->parents, reader->server, offset, &has_changed, error) &&
            (!has_changed ||
             scanner_give_gap(scanner,
                              "foreign keys or grants have changed, so cascades may have been missed")));
}

static bool find_start(struct dump_reader *reader, struct error *error)
{
    struct binlog_server *server = reader->server;
    int64_t start = reader->reading->start, *offset = &reader->scanner.place.offset;
    if (start == KAFKA_START_EARLIEST || start == KAFKA_START_LATEST)
        *offset = start == KAFKA_START_EARLIEST ? server->files[0].start
                                                : server->files[server->file_count - 1].end;
    if (reader->reading->is_first_start)
        reader->scanner.first_start_file = binlog_file_of(server->files[server->file_count - 1].start);
    int64_t time_ms = start + (reader->reading->is_server_time ? 0 : server->clock_lead_ms);
    /* Without the event before it, a new place would fit a restored file of the same name. */
    bool needs_anchor = start != BINLOG_START_AT_TOKEN && reader->reading->until == REDO_NO_OFFSET;
    return reader->is_placed =
               (start < 0 || binlog_server_find_time(server, time_ms, offset, error)) &&
               (!needs_anchor || binlog_server_measure_event_before(
                                     server, *offset, &reader->scanner.place.anchor_size, error));
}

static bool connect_and_dump(struct dump_reader *reader, struct error *error)
{
    struct binlog_server *server = reader->server;
    struct scanner *scanner = &reader->scanner;
    g_clear_pointer(&scanner->collations, g_hash_table_unref);
    if (!binlog_server_open(server, error) ||
        (reader->reading->server && reader->reading->server != binlog_server_identity(server) &&
         !error_set(error, "%s leads to another server now", server->settings.url.address.name)) ||
        !binlog_server_list_files(server, error) || (!reader->is_placed && !find_start(reader, error)) ||
        !(scanner->collations = binlog_server_read_collations(server, error)) || !survey(reader, error))
        return false;
    if (reader->reading->until == REDO_NO_OFFSET)
        scanner->watched_since_ms = server->watch.since_ms + server->clock_lead_ms;
    if (scanner->place.offset < server->files[0].start) {
        error_write(error,
                    "the last position read is older than the oldest file, as after a purge or a failover");
        return stop_for(reader, BINLOG_IS_PURGED);
    }
    if (!binlog_server_file_at(server, scanner->place.offset)) {
        error_write(error, "the last position read is not in the binlog, as after a failover or a restore");
        return stop_for(reader, BINLOG_IS_ANOTHER);
    }
    if (scanner->history_from >= 0)
        scanner_look_back(scanner, MAX(scanner->history_from, server->files[0].start));
    return binlog_server_start_dump(server, scanner_begin_dump(scanner), error);
}

/* Nothing tells where the next sound event starts, short of the next file. */
static bool meet_refusal(struct dump_reader *reader, struct error *error)
{
    struct scanner *scanner = &reader->scanner;
    reader->refusals = scanner->place.offset == reader->refused_offset ? reader->refusals + 1 : 1;
    reader->refused_offset = scanner->place.offset;
    if (reader->refusals < MOST_REFUSALS)
        return false;
    if (scanner->history_from >= 0) {
        scanner_look_back(scanner, scanner->place.offset);
        reader->refusals = 0;
        return false;
    }
    if (!scanner->is_checked && scanner->place.has_proof) {
        error_prepend(error, "the binlog is not the one that was read, as after a failover or a restore");
        return stop_for(reader, BINLOG_IS_ANOTHER);
    }
    const struct binlog_server *server = reader->server;
    int64_t offset = MAX(scanner_offset(scanner), scanner->place.offset);
    const struct binlog_file *file = server->files, *last = file + server->file_count - 1;
    while (file < last && file->start <= offset)
        file++;
    reader->stop->next_offset = file->start > offset ? file->start : MAX(last->end, scanner->end.offset);
    error_prepend(error, "an event can't be read");
    return stop_for(reader, BINLOG_IS_DAMAGED);
}

static bool skip_large_event(struct dump_reader *reader, struct error *error)
{
    int64_t offset = scanner_offset(&reader->scanner);
    if (reader->scanner.place.has_proof && !reader->scanner.is_checked && reader->scanner.history_from < 0)
        return meet_refusal(reader, error); /* it can't be the event that was read there */
    if (!binlog_server_list_files(reader->server, error) || !survey(reader, error))
        return false;
    if (!binlog_server_skip_event(reader->server, &offset, error))
        return mysql_connection_is_open(reader->server->queries) && meet_refusal(reader, error);
    scanner_skip_event(&reader->scanner, offset);
    return true;
}

static bool look_back(struct dump_reader *reader, struct error *error)
{
    int64_t offset;
    if (!binlog_server_list_files(reader->server, error) ||
        !binlog_server_find_time(reader->server, reader->scanner.cursor.time_ms - XA_HISTORY_MS, &offset,
                                 error))
        return false;
    scanner_look_back(&reader->scanner, offset);
    return true;
}

/* Returns true if the next dump is to start at once. */
static bool read_dump(struct dump_reader *reader, struct error *error)
{
    struct scanner *scanner = &reader->scanner;
    int64_t reported_offset = -1;
    for (struct text bytes; mysql_dump_read_event(reader->server->dump, &bytes, error);) {
        enum scan_result result = scanner_take(scanner, bytes, error);
        /* A report and the clock are dear beside a small transaction, so a backlog has few of them. */
        int64_t offset = scanner_offset(scanner);
        bool is_at_end = offset >= scanner->end.offset;
        bool has_moved =
            scanner->place.offset != reported_offset &&
            (is_at_end || reported_offset < 0 || offset - reported_offset >= BACKLOG_REPORT_BYTES);
        bool is_due = (has_moved || is_at_end) && clock_monotonic_ms() >= reader->survey_ms;
        if (result == SCAN_GOES_ON && is_due && !survey(reader, error))
            return false;
        if (scanner->is_checked && (has_moved || is_due || result == SCAN_HAS_ENDED)) {
            if (reported_offset >= 0)
                backoff_reset(&reader->backoff);
            reported_offset = scanner->place.offset;
            report_progress(reader);
        }
        if (result == SCAN_HAS_ENDED || result == SCAN_OTHER_LOG)
            return stop_for(reader, result == SCAN_HAS_ENDED ? BINLOG_REACHED_UNTIL : BINLOG_IS_ANOTHER);
        if (result != SCAN_GOES_ON)
            return result == SCAN_NEEDS_HISTORY ? look_back(reader, error)
                                                : result == SCAN_DAMAGED && meet_refusal(reader, error);
    }
    if (mysql_dump_met_large_event(reader->server->dump))
        return skip_large_event(reader, error);
    return mysql_dump_cannot_be_sent(reader->server->dump) && meet_refusal(reader, error);
}

void binlog_reader_run(struct binlog_server *server, const struct binlog_reading *reading,
                       const struct binlog_reader_events *events, struct binlog_stop *stop)
{
    struct dump_reader reader = {server, reading, events, stop, .refused_offset = -1};
    server->watch = reading->watch;
    scanner_init(&reader.scanner,
                 &(struct scanner_events){wants, read_catalog, pass_record, &reader, is_parent, take_ddl},
                 reading->start == BINLOG_START_AT_TOKEN ? binlog_place_of(&reading->from)
                                                         : (struct binlog_place){0},
                 reading->until);
    reader.scanner.plain_tables = invalidate_settings_of(reading->configuration)->binlog->plain_tables;
    reader.parents.rules = reading->table ? NULL : rule_settings_of(reading->configuration);
    while (!reader.has_stopped) {
        if ((connect_and_dump(&reader, &stop->reason) && read_dump(&reader, &stop->reason)) ||
            reader.has_stopped)
            continue;
        binlog_server_close(server);
        if (!events->failure(events->context, &stop->reason, backoff_next_ms(&reader.backoff)))
            stop_for(&reader, BINLOG_WAS_STOPPED);
    }
    binlog_server_close(server);
    g_clear_pointer(&reader.scanner.collations, g_hash_table_unref);
    scanner_clear(&reader.scanner);
    binlog_parents_clear(&reader.parents);
}
