#include "worker/sources/binlog/scanner.h"

#include <xxhash.h>

#include "common/binlog/character_set.h"
#include "common/binlog/compression.h"
#include "common/binlog/rows.h"
#include "common/sql/name.h"
#include "worker/changes/binlog_record.h"
#include "worker/changes/ddl.h"
#include "worker/changes/statement.h"

/* A row takes far more memory once it is read, so a large event is given in pieces. */
enum { PIECE_BYTES = 64 * 1024 };

static void take_event(struct scanner *scanner, const struct binlog_event *event);

int64_t scanner_offset(const struct scanner *scanner)
{
    return scanner->cursor.file > 0 ? binlog_offset(scanner->cursor.file, scanner->cursor.position) : -1;
}

/* Before the place, only the rows of XA transactions matter, which may commit after it. */
static bool wants_changes(const struct scanner *scanner)
{
    return scanner->is_checked ? scanner->place.offset < scanner->until : scanner->xa.open != NULL;
}

static void give(struct scanner *scanner, enum binlog_record_kind kind, int64_t time_ms, struct text key,
                 struct text start, struct text rest)
{
    const struct binlog_record_head head = binlog_record_head(kind, scanner->server_id, time_ms);
    const struct scanned_record record = {MIN(scanner->place.offset, scanner->until - 1),
                                          scanner->cursor.time_ms,
                                          key,
                                          {{(const char *)&head, sizeof head}, start, rest}};
    if (scanner->xa.open)
        xa_keep(&scanner->xa, key, record.value, G_N_ELEMENTS(record.value));
    else if (scanner->is_checked && scanner->result == SCAN_GOES_ON &&
             !scanner->events.record(scanner->events.context, &record))
        scanner->result = SCAN_FAILED;
}

/* A sweep covers all that was logged before it began, so a backlog needs only one, unless there are types to
 * tell of. */
static void give_gap_with_types(struct scanner *scanner, struct text database, struct text table,
                                struct text former_types, const char *cause)
{
    if (!scanner->xa.open) {
        if (!scanner->is_checked ||
            (former_types.size == 0 &&
             scanner_offset(scanner) <= binlog_tables_recall(&scanner->tables, database, table).swept_until))
            return;
        struct table_note *note = binlog_tables_note(&scanner->tables, database, table, scanner->end.offset);
        if (text_is(table, note->table)) /* or else there are too many notes */
            note->swept_until = scanner->end.offset;
    }
    g_autoptr(GString) names = g_string_new_len(database.data, (gssize)database.size);
    g_string_append_len(g_string_append_c(names, '\0'), table.data, (gssize)table.size);
    g_string_append_len(g_string_append_c(names, '\0'), former_types.data, (gssize)former_types.size);
    give(scanner, RECORD_GAP, MAX(scanner->cursor.time_ms, scanner->end.time_ms), sql_text(names),
         text_from(cause), TEXT(""));
}

static void give_gap(struct scanner *scanner, struct text database, struct text table, const char *cause)
{
    give_gap_with_types(scanner, database, table, TEXT(""), cause);
}

static void give_whole_gap(struct scanner *scanner, const char *cause)
{
    if (wants_changes(scanner))
        give_gap(scanner, TEXT(""), TEXT(""), cause);
}

bool scanner_give_gap(struct scanner *scanner, const char *cause)
{
    give_whole_gap(scanner, cause);
    return scanner->result == SCAN_GOES_ON;
}

/* Whether rows of this kind can cascade to a table that is wanted. */
static bool cascades(const struct scanner *scanner, struct text database, struct text table,
                     enum binlog_event_kind kind)
{
    return kind != BINLOG_INSERT && scanner->events.is_parent &&
           scanner->events.is_parent(scanner->events.context, database, table, kind == BINLOG_DELETE);
}

static bool concerns(const struct scanner *scanner, struct text database, struct text table)
{
    return scanner->events.wants(scanner->events.context, database, table) ||
           cascades(scanner, database, table, BINLOG_DELETE) ||
           cascades(scanner, database, table, BINLOG_UPDATE);
}

static void set_horizon(struct scanner *scanner, struct text database, struct text table)
{
    binlog_tables_note(&scanner->tables, database, table, scanner->end.offset)->read_until =
        scanner->end.offset;
    scanner->horizon = MAX(scanner->horizon, scanner->end.offset);
}

/* One that didn't fit is tried again only past its horizon, before which its sweep covers it. */
static bool know_columns(struct scanner *scanner, struct mapped_table *table, struct text *former_types)
{
    if (table->layout_text.size > 0 || scanner_offset(scanner) <= table->horizon)
        return table->layout_text.size > 0;
    struct mysql_table catalog;
    if (!scanner->events.read_catalog(
            scanner->events.context, arena_copy(&scanner->scratch, table->database).data,
            arena_copy(&scanner->scratch, table->table).data, &catalog, &scanner->scratch, scanner->error)) {
        scanner->result = SCAN_FAILED;
        return false;
    }
    table->horizon = scanner->end.offset;
    g_autoptr(GString) former = g_string_new(NULL);
    if (!binlog_tables_describe(&scanner->tables, table, &catalog, scanner->cursor.is_mariadb,
                                scanner->collations, former)) {
        *former_types = arena_copy(&scanner->scratch, sql_text(former));
        return false;
    }
    if (!table->layout.is_self_described)
        set_horizon(scanner, table->database, table->table);
    return true;
}

static void give_rows(struct scanner *scanner, const struct mapped_table *table,
                      const struct binlog_event *event, struct text text)
{
    enum binlog_record_kind kind = binlog_record_kind_of_rows(event->kind);
    struct binlog_rows rows;
    bool is_whole = text.size <= PIECE_BYTES && !event->is_compressed;
    if (is_whole || !binlog_rows_open(&rows, &table->layout, event->kind, text)) {
        give(scanner, kind, scanner->cursor.time_ms, table->layout_text, text, TEXT(""));
        return;
    }
    text.size -= rows.input.rest.size;
    if (event->is_compressed &&
        !compression_inflate(&rows.input.rest, BINLOG_LARGEST_EVENT, &scanner->scratch)) {
        give_gap(scanner, table->database, table->table, "compressed rows are damaged, or larger than 64 MB");
        return;
    }
    while (rows.input.rest.size > 0 && scanner->result == SCAN_GOES_ON) {
        struct text piece = rows.input.rest;
        while (rows.input.rest.size > 0 && piece.size - rows.input.rest.size < PIECE_BYTES) {
            for (int image = 0; image < binlog_rows_image_count(&rows); image++)
                binlog_rows_take_image(&rows, image, NULL);
        }
        piece.size -= rows.input.rest.size;
        give(scanner, kind, scanner->cursor.time_ms, table->layout_text, text, piece);
    }
}

static void take_rows(struct scanner *scanner, const struct binlog_event *event)
{
    enum { NO_TABLE = 0xFFFFFF }; /* in an event that only ends a statement */
    struct input input;
    bool ends_statement;
    uint64_t id = binlog_take_table_id(event, &input, &ends_statement);
    struct mapped_table *table = binlog_tables_find(&scanner->tables, id);
    struct text former_types = TEXT("");
    bool is_wanted =
        table && (table->is_wanted || cascades(scanner, table->database, table->table, event->kind));
    if (!table && (id & NO_TABLE) != NO_TABLE)
        give_whole_gap(scanner, "an event has rows of a table that wasn't named");
    else if (is_wanted && know_columns(scanner, table, &former_types))
        give_rows(scanner, table, event, input.rest);
    else if (is_wanted && !table->is_wanted && scanner->result == SCAN_GOES_ON)
        give_gap(scanner, table->database, table->table, ""); /* only its children are swept */
    else if (is_wanted && scanner->result == SCAN_GOES_ON)
        give_gap_with_types(scanner, table->database, table->table, former_types,
                            "rows don't fit the columns that MySQL lists now: the table was altered since, "
                            "or the account may not select from it");
    if (ends_statement)
        binlog_tables_pass(&scanner->tables, scanner_offset(scanner));
}

static void take_table_map(struct scanner *scanner, const struct binlog_event *event)
{
    struct input input;
    bool ends_statement, is_new;
    uint64_t id = binlog_take_table_id(event, &input, &ends_statement);
    struct mapped_table *table = binlog_tables_map(&scanner->tables, id, input.rest, &is_new);
    if (is_new)
        table->is_wanted = scanner->events.wants(scanner->events.context, table->database, table->table);
}

/* Frees it. */
static void give_committed(struct scanner *scanner, struct xa_transaction *transaction)
{
    const size_t head_size = sizeof(struct binlog_record_head);
    if (transaction && !transaction->records)
        give_whole_gap(scanner, "XA transactions had more than 16 MB of rows");
    struct text rest = transaction && transaction->records ? sql_text(transaction->records) : TEXT("");
    for (struct text key, value; wants_changes(scanner) && xa_next_record(&rest, &key, &value);)
        give(scanner, value.data[0], scanner->cursor.time_ms, key,
             (struct text){value.data + head_size, value.size - head_size}, TEXT(""));
    xa_free(transaction);
}

static void take_xa_commit(struct scanner *scanner, struct text xid)
{
    struct xa_transaction *transaction =
        scanner->xa.open ? xa_take_open(&scanner->xa) : xa_take_prepared(&scanner->xa, xid);
    if (transaction)
        give_committed(scanner, transaction);
    else if (!scanner->has_looked_back && wants_changes(scanner))
        scanner->result = SCAN_NEEDS_HISTORY;
    else
        give_whole_gap(scanner,
                       "an XA transaction committed that was prepared long before the reading began");
}

static bool is_plain(const struct scanner *scanner, struct text database, struct text table)
{
    for (size_t i = 0; i < scanner->plain_tables.count; i++) {
        struct text databases = text_from(scanner->plain_tables.items[i]);
        struct text tables = name_take_last_part(&databases);
        if (name_matches(databases, database) && name_matches(tables, table))
            return true;
    }
    return false;
}

/* The catalog can't show that a statement stayed in its table: the account isn't shown every trigger, view
 * and foreign key, and one may have been dropped since. */
static void take_target(void *context, struct text database, struct text table)
{
    struct scanner *scanner = context;
    enum { LONGEST_NAME = 3 * 64 };
    bool is_name = database.size > 0 && MAX(database.size, table.size) <= LONGEST_NAME;
    /* Also by name, without which a template that starts with the table's can't be swept. */
    if (is_name && concerns(scanner, database, table))
        give_gap(scanner, database, table, "a statement was logged without its rows; set binlog_format=ROW");
    if (!is_name || !is_plain(scanner, database, table))
        give_whole_gap(
            scanner,
            arena_format(&scanner->scratch,
                         "a statement on %.*s.%.*s was logged without its rows, and may have changed other "
                         "tables; set binlog_format=ROW, or see invalidate.binlog.plain_tables",
                         TEXT_FORMAT(database), (int)MIN(table.size, LONGEST_NAME), table.data));
}

static void take_write(struct scanner *scanner, const struct binlog_query *query)
{
    if (!statement_visit_targets(query->statement, query->database, take_target, scanner) ||
        statement_may_call_function(query->statement))
        give_whole_gap(scanner, "a statement that may call a stored function, or whose tables are unclear, "
                                "was logged without its rows; set binlog_format=ROW");
}

static void take_ddl(struct scanner *scanner, const struct binlog_query *query)
{
    g_autoptr(GArray) changes = g_array_new(false, false, sizeof(struct table_change));
    ddl_find_changes(query->statement, query->database, changes, &scanner->scratch);
    if (changes->len > 0 && wants_changes(scanner))
        give(scanner, RECORD_DDL, scanner->cursor.time_ms, query->database, query->statement, TEXT(""));
    for (unsigned i = 0; i < changes->len; i++) {
        const struct table_change *change = &g_array_index(changes, struct table_change, i);
        bool was_wanted = change->table.size == 0 || concerns(scanner, change->database, change->table);
        if (scanner->events.take_ddl && scanner->result == SCAN_GOES_ON &&
            !scanner->events.take_ddl(scanner->events.context, query->statement, change, changes->len == 1,
                                      scanner->error))
            scanner->result = SCAN_FAILED;
        if (!was_wanted)
            continue;
        binlog_tables_forget(&scanner->tables, change->database, change->table);
        /* A table that is replaced is swept anyway, as is one that was dropped before it is created. */
        if (change->kind != TABLE_REPLACED && change->kind != TABLE_CREATED &&
            scanner_offset(scanner) <=
                binlog_tables_recall(&scanner->tables, change->database, change->table).read_until)
            give_gap(scanner, change->database, change->table,
                     "the table was altered before its earlier rows were read; binlog_row_metadata=FULL "
                     "avoids such a sweep");
        /* A sweep takes only the keys that fit the columns' types, which may be others from here on. */
        binlog_tables_forget_sweeps(&scanner->tables);
    }
}

/* Returns whether the reading could be taken up after it. */
static bool take_query(struct scanner *scanner, const struct binlog_event *event)
{
    struct binlog_query query;
    if (!binlog_query_parse(event, &query) ||
        (event->is_compressed &&
         !compression_inflate(&query.statement, BINLOG_LARGEST_EVENT, &scanner->scratch))) {
        give_whole_gap(scanner, "a statement is damaged, or larger than 64 MB");
        return true;
    }
    struct text xid;
    enum statement_kind kind = statement_classify(query.statement, &xid);
    switch (kind) {
    case STATEMENT_BEGIN:
        return false;
    case STATEMENT_XA_START:
        xa_begin(&scanner->xa);
        return false;
    case STATEMENT_XA_END:
        xa_name(&scanner->xa, xid);
        return false;
    case STATEMENT_XA_COMMIT:
        take_xa_commit(scanner, xid);
        return true;
    case STATEMENT_XA_ROLLBACK: /* of an open one, only what could not be undone is logged */
        give_committed(scanner, xa_take_open(&scanner->xa));
        xa_free(xa_take_prepared(&scanner->xa, xid));
        return true;
    case STATEMENT_CALL:
        give_whole_gap(scanner,
                       "a stored program's changes were logged without their rows; set binlog_format=ROW");
        return true;
    default:
        break;
    }
    /* Binary strings can keep it from being converted. Its names still are right then, if they are ASCII. */
    const char *character_set = g_hash_table_lookup(scanner->collations, GUINT_TO_POINTER(query.collation));
    if (character_set)
        character_set_to_utf8(character_set, &query.statement, &scanner->scratch);
    if (kind == STATEMENT_WRITE && wants_changes(scanner))
        take_write(scanner, &query);
    if (kind == STATEMENT_GRANT) /* the catalog may show more now */
        binlog_tables_forget(&scanner->tables, TEXT(""), TEXT(""));
    take_ddl(scanner, &query);
    return true;
}

static void lose_event(struct scanner *scanner)
{
    static const char cause[] = "an event is larger than 64 MB";
    const GPtrArray *tables = scanner->tables.in_statement;
    if (tables->len == 0)
        give_whole_gap(scanner, cause);
    for (unsigned i = 0; i < tables->len; i++) {
        const struct mapped_table *table = tables->pdata[i];
        if (concerns(scanner, table->database, table->table))
            give_gap(scanner, table->database, table->table, cause);
    }
}

static bool take_inner_event(void *context, struct text bytes)
{
    struct scanner *scanner = context;
    struct binlog_event event;
    if (!bytes.data)
        lose_event(scanner);
    else if (binlog_event_parse(bytes, &event, scanner->error) && event.kind != BINLOG_PAYLOAD)
        take_event(scanner, &event);
    else
        return false;
    return scanner->result == SCAN_GOES_ON;
}

static void take_payload(struct scanner *scanner, const struct binlog_event *event)
{
    scanner->is_in_payload = true;
    if (!compression_read_payload(event->body, take_inner_event, scanner) && scanner->result == SCAN_GOES_ON)
        give_whole_gap(scanner, "a compressed transaction can't be unpacked");
    scanner->is_in_payload = false;
}

/* A server that restarts gives its tables' ids out anew. */
static void take_file_start(struct scanner *scanner)
{
    const char *doubt =
        restart_find_doubt(scanner->ending, scanner->cursor.time_ms, scanner->watched_since_ms);
    if (doubt && scanner->cursor.file > scanner->first_start_file)
        give_whole_gap(scanner, doubt);
    scanner->ending = (struct file_ending){0};
    binlog_tables_forget(&scanner->tables, TEXT(""), TEXT(""));
}

/* Returns whether the reading could be taken up after it. */
static bool interpret(struct scanner *scanner, const struct binlog_event *event)
{
    switch (event->kind) {
    case BINLOG_OF_DUMP:
    case BINLOG_DETAIL:
        return false;
    case BINLOG_FORMAT:
        take_file_start(scanner);
        return true;
    case BINLOG_ROTATE:
    case BINLOG_STOP:
        scanner->ending = (struct file_ending){event->kind == BINLOG_STOP ? FILE_IS_STOPPED : FILE_IS_ROTATED,
                                               binlog_event_time_ms(event)};
        return false;
    case BINLOG_LIST:
        return true;
    case BINLOG_GTID:
        give_committed(scanner, xa_take_open(&scanner->xa));
        if (event->begins_xa)
            xa_begin(&scanner->xa);
        return false;
    case BINLOG_QUERY:
        return take_query(scanner, event);
    case BINLOG_TABLE_MAP:
        if (wants_changes(scanner))
            take_table_map(scanner, event);
        return false;
    case BINLOG_XA_PREPARE:
        if (event->body.size == 0 || !event->body.data[0]) /* or else it commits in one phase */
            xa_prepare(&scanner->xa);
        __attribute__((fallthrough));
    case BINLOG_COMMIT:
        give_committed(scanner, xa_take_open(&scanner->xa));
        return true;
    case BINLOG_PAYLOAD:
        take_payload(scanner, event);
        return true;
    case BINLOG_INCIDENT:
        give_whole_gap(scanner, "the server has noted an incident, so changes may be missing");
        return true;
    case BINLOG_UNKNOWN:
        give_whole_gap(scanner,
                       arena_format(&scanner->scratch, "an event has the unknown type %u", event->type));
        return true;
    default:
        if (wants_changes(scanner))
            take_rows(scanner, event);
        return false;
    }
}

static void move_place(struct scanner *scanner, const struct binlog_event *event)
{
    int64_t offset = scanner_offset(scanner);
    bool is_anchor = event->kind != BINLOG_FORMAT; /* which is sent otherwise than it is stored */
    scanner->place = (struct binlog_place){
        offset,
        .has_proof = true,
        .file_id = scanner->cursor.file_id,
        .anchor = is_anchor ? (uint32_t)XXH3_64bits(event->whole.data, event->whole.size) : 0,
        .anchor_size = is_anchor ? (uint32_t)event->whole.size : 0,
        .is_unsure = offset < scanner->horizon};
    scanner->place_time_ms = scanner->cursor.time_ms;
}

static void take_event(struct scanner *scanner, const struct binlog_event *event)
{
    scanner->server_id = event->server_id;
    bool is_boundary = interpret(scanner, event);
    if (is_boundary)
        binlog_tables_pass(&scanner->tables, scanner_offset(scanner));
    if (is_boundary && scanner->is_checked && scanner->result == SCAN_GOES_ON && !scanner->is_in_payload &&
        !scanner->xa.open && scanner->cursor.position <= UINT32_MAX)
        move_place(scanner, event);
    if (scanner->scratch.reserved > 0)
        arena_free(&scanner->scratch);
}

static void check_place(struct scanner *scanner, const struct binlog_event *event)
{
    const struct binlog_place *place = &scanner->place;
    bool is_same = scanner_offset(scanner) == place->offset && scanner->cursor.file_id == place->file_id &&
                   (place->anchor_size == 0 ||
                    (uint32_t)XXH3_64bits(event->whole.data, event->whole.size) == place->anchor);
    if (place->has_proof && !is_same) {
        error_write(scanner->error,
                    "the binlog is not the one that was read, as after a failover or a restore");
        scanner->result = SCAN_OTHER_LOG;
        return;
    }
    if (!place->has_proof)
        move_place(scanner, event);
    scanner->place_time_ms = scanner->cursor.time_ms;
    scanner->is_checked = true;
    scanner->ending = (struct file_ending){0};
    scanner->history_from = -1;
}

enum scan_result scanner_take(struct scanner *scanner, struct text bytes, struct error *error)
{
    struct binlog_event event;
    scanner->error = error;
    scanner->result = SCAN_GOES_ON;
    if (!binlog_cursor_read(&scanner->cursor, bytes, &event, error))
        return SCAN_DAMAGED;
    if (scanner->is_checked || (scanner->history_from >= 0 && event.kind != BINLOG_FORMAT))
        take_event(scanner, &event);
    int64_t offset = scanner_offset(scanner);
    if (!scanner->is_checked && scanner->cursor.has_format && offset >= scanner->place.offset &&
        scanner->result == SCAN_GOES_ON)
        check_place(scanner, &event);
    /* Past `until`, it goes on to the horizon, to see whether DDL has spoilt what it gave. */
    bool has_ended = scanner->is_checked && offset >= MAX(scanner->until, scanner->horizon) &&
                     (scanner->place.offset >= scanner->until || offset == scanner->end.offset);
    return scanner->result == SCAN_GOES_ON && has_ended ? SCAN_HAS_ENDED : scanner->result;
}

int64_t scanner_begin_dump(struct scanner *scanner)
{
    if (!scanner->has_begun && scanner->place.is_unsure)
        set_horizon(scanner, TEXT(""), TEXT(""));
    if (!scanner->resumes_in_transaction)
        xa_free(xa_take_open(&scanner->xa));
    scanner->has_begun = true;
    scanner->is_checked = scanner->resumes_in_transaction = false;
    scanner->cursor = (struct binlog_cursor){0};
    return scanner->history_from >= 0 ? scanner->history_from
                                      : scanner->place.offset - scanner->place.anchor_size;
}

void scanner_look_back(struct scanner *scanner, int64_t offset)
{
    scanner->has_looked_back = true;
    scanner->history_from = offset < scanner->place.offset ? offset : -1;
}

void scanner_skip_event(struct scanner *scanner, int64_t next_offset)
{
    scanner->result = SCAN_GOES_ON;
    lose_event(scanner);
    scanner->resumes_in_transaction = true;
    if (scanner->is_checked || next_offset >= scanner->place.offset)
        scanner->place = (struct binlog_place){next_offset, scanner->is_checked, scanner->cursor.file_id,
                                               .is_unsure = next_offset < scanner->horizon};
    scanner->history_from = next_offset < scanner->place.offset ? next_offset : -1;
}

void scanner_init(struct scanner *scanner, const struct scanner_events *events, struct binlog_place from,
                  int64_t until)
{
    *scanner = (struct scanner){.events = *events, .until = until, .place = from, .history_from = -1};
    binlog_tables_init(&scanner->tables);
    xa_store_init(&scanner->xa);
}

void scanner_clear(struct scanner *scanner)
{
    binlog_tables_clear(&scanner->tables);
    xa_store_clear(&scanner->xa);
    arena_free(&scanner->scratch);
}
