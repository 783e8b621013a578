#include "tests/simulation/binlog/primary.h"

#include <libdeflate.h>

#include "common/binlog/event.h"
#include "common/clock.h"

enum {
    MOST_TRANSACTIONS = 512,
    MOST_ROWS = 8,
    MOST_SERVERS = 5,
    AT_END = 13,
    CHECKSUM_SIZE = 4,
    RESTORE_MS = 1000
};

enum transaction_kind { PLAIN, XA_PREPARE, XA_COMMIT };

static struct transaction {
    enum transaction_kind kind;
    struct change *changes[MOST_ROWS];
    int change_count;
    int64_t time_ms;
    int first_event;
    int64_t end; /* 0 if this server's log never had it */
} transactions[MOST_TRANSACTIONS];

struct primary primary;
static struct transaction *open_transaction; /* of several rows; or NULL */
static int transaction_count, last_xid;
static int64_t end_offset;
static bool has_commit_times; /* or else whole seconds, as MariaDB */
static GString *body;

int64_t primary_end(void)
{
    return end_offset;
}

int64_t primary_time_ms(void)
{
    return clock_wall_ms() + primary.clock_lead_ms;
}

static void put(GString *out, uint64_t number, size_t size)
{
    for (; size > 0; size--, number >>= 8)
        g_string_append_c(out, (char)number);
}

static void put_header(GString *out, enum event_type type, int64_t time_ms, size_t body_size, uint32_t end,
                       unsigned flags)
{
    put(g_string_truncate(out, 0), (uint64_t)time_ms / 1000, 4);
    put(out, type, 1);
    put(out, (uint64_t)primary.server_id, 4);
    put(out, BINLOG_HEADER_SIZE + body_size + CHECKSUM_SIZE, 4);
    put(out, end, 4);
    put(out, flags, 2);
}

static void put_checksum(GString *out)
{
    put(out, libdeflate_crc32(0, out->str, out->len), CHECKSUM_SIZE);
}

static void put_place(GString *out, enum event_type type, int64_t offset)
{
    put(out, binlog_position_of(offset), type == EVENT_ROTATE ? 8 : 0);
    g_string_append_printf(out, "binlog.%06d", (int)binlog_file_of(offset));
}

void event_write_artificial(GString *out, enum event_type type, int64_t offset)
{
    enum { FLAG_ARTIFICIAL = 0x20 };
    put_place(body, type, offset);
    put_header(out, type, 0, body->len, type == EVENT_ROTATE ? 0 : binlog_position_of(offset),
               type == EVENT_ROTATE ? FLAG_ARTIFICIAL : 0);
    put_checksum(g_string_append_len(out, body->str, (gssize)body->len));
    g_string_truncate(body, 0);
}

void event_write_format_again(GString *out, struct text format)
{
    g_string_append_len(g_string_truncate(out, 0), format.data, (gssize)format.size - CHECKSUM_SIZE);
    memset(out->str + AT_END, 0, 4);
    put_checksum(out);
}

/* Takes what has been put in `body`. */
static void log_event(enum event_type type, int64_t time_ms)
{
    g_autoptr(GString) event = g_string_sized_new(128);
    int64_t start = end_offset;
    end_offset += (int64_t)(BINLOG_HEADER_SIZE + body->len + CHECKSUM_SIZE);
    put_header(event, type, time_ms + primary.clock_lead_ms, body->len, binlog_position_of(end_offset), 0);
    put_checksum(g_string_append_len(event, body->str, (gssize)body->len));
    g_string_truncate(body, 0);
    g_assert(primary.count < MOST_EVENTS);
    primary.events[primary.count++] = (struct logged_event){
        start, end_offset, arena_copy(&schedule_arena, (struct text){event->str, event->len})};
    fibers_wake(&primary);
}

static void begin_file(int64_t file, int64_t time_ms)
{
    static const char version[50] = "8.4.0";
    trace("the binlog begins file %d", (int)file);
    end_offset = binlog_offset(file, BINLOG_FIRST_POSITION);
    put(body, 4, 2);
    put(g_string_append_len(body, version, sizeof version), 0, 4);
    put(body, BINLOG_HEADER_SIZE, 1);
    put(body, 1, 1); /* CRC32 */
    log_event(EVENT_FORMAT, time_ms);
    put(body, 0, 8);
    log_event(EVENT_PREVIOUS_GTIDS, time_ms);
}

static void rotate(int64_t time_ms)
{
    int64_t file = binlog_file_of(end_offset) + 1;
    put_place(body, EVENT_ROTATE, binlog_offset(file, BINLOG_FIRST_POSITION));
    log_event(EVENT_ROTATE, time_ms);
    begin_file(file, time_ms);
}

static void log_query(const struct transaction *transaction, const char *statement)
{
    put(body, 0, 8);
    put(body, strlen("shop"), 1);
    put(body, 0, 4);
    g_string_append(g_string_append_len(body, "shop", sizeof "shop"), statement);
    if (transaction->kind != PLAIN)
        g_string_append_printf(body, " X'%04x',X'',1", (int)(transaction->changes[0] - changes));
    log_event(EVENT_QUERY, transaction->time_ms);
}

/* Both tables have one INT. */
static void log_row(const struct transaction *transaction, const struct change *change)
{
    enum { TYPE_INT = 3, ENDS_STATEMENT = 1 };
    uint64_t table_id = change ? 1 : 2;
    put(body, table_id, 8);
    g_string_append_len(body, change ? "\4shop\0\4rows" : "\4shop\0\4logs", 12);
    put(body, 1, 1);
    put(body, TYPE_INT, 3);
    log_event(EVENT_TABLE_MAP, transaction->time_ms);
    put(body, table_id, 6);
    put(body, ENDS_STATEMENT, 2);
    put(body, 2, 2);
    g_string_append_len(body, "\1\1\0", 3); /* one column, which is there and not NULL */
    put(body, change ? (uint64_t)change->row : 0, 4);
    log_event(EVENT_WRITE_ROWS, transaction->time_ms);
}

static void log_transaction(struct transaction *transaction)
{
    enum { AT_COMMIT_TIME = 42 };
    static const char *const first_statements[] = {"BEGIN", "XA START", "XA COMMIT"};
    int64_t time_ms = transaction->time_ms;
    transaction->first_event = primary.count;
    put(body, 0, AT_COMMIT_TIME);
    put(body, (uint64_t)(time_ms + primary.clock_lead_ms) * 1000, has_commit_times ? 7 : 0);
    log_event(EVENT_ANONYMOUS_GTID, time_ms);
    log_query(transaction, first_statements[transaction->kind]);
    for (int i = 0; transaction->kind != XA_COMMIT && i < MAX(transaction->change_count, 1); i++)
        log_row(transaction, transaction->changes[i]);
    if (transaction->kind == XA_PREPARE) {
        log_query(transaction, "XA END");
        put(body, 0, 13);
        log_event(EVENT_XA_PREPARE, time_ms);
    } else if (transaction->kind == PLAIN) {
        put(body, (uint64_t)++last_xid, 8);
        log_event(EVENT_XID, time_ms);
    }
    transaction->end = end_offset;
    for (int i = 0; i < transaction->change_count; i++)
        trace("%s of change %d ends at %d:%u", first_statements[transaction->kind],
              (int)(transaction->changes[i] - changes), (int)binlog_file_of(end_offset),
              binlog_position_of(end_offset));
}

static struct transaction *add_transaction(enum transaction_kind kind, struct change *change)
{
    g_assert(transaction_count < MOST_TRANSACTIONS);
    transactions[transaction_count] =
        (struct transaction){kind, {change}, change != NULL, .time_ms = clock_wall_ms()};
    return &transactions[transaction_count++];
}

/* From here on it is a change like any other, which replicas have yet to apply. */
static void commit_xa(void *context)
{
    struct change *change = context;
    if (change->is_beyond_reach)
        return;
    change->is_xa = false;
    change->sent_ms = time_now_ms;
    log_transaction(add_transaction(XA_COMMIT, change));
}

void primary_log_change(struct change *change)
{
    if (open_transaction)
        open_transaction->changes[open_transaction->change_count++] = change;
    else
        log_transaction(add_transaction(change->is_xa ? XA_PREPARE : PLAIN, change));
    if (change->is_xa)
        call_later(change->on_primary_ms - time_now_ms, commit_xa, change);
}

void primary_change_rows(int most)
{
    open_transaction = add_transaction(PLAIN, NULL);
    for (int i = 0; i < MIN(most, MOST_ROWS); i++)
        rows_change_one(false);
    log_transaction(g_steal_pointer(&open_transaction));
}

void primary_rotate(void)
{
    rotate(clock_wall_ms());
}

static void end_connections(void)
{
    primary.restarts++;
    fibers_wake(&primary);
}

/* The transactions so far are in none of its files. */
static void begin_log(int64_t file, int64_t time_ms)
{
    primary.oldest = primary.count = 0;
    for (int i = 0; i < transaction_count; i++)
        transactions[i].end = 0;
    begin_file(file, time_ms);
}

static void begin_server(int64_t time_ms)
{
    primary.server_id++;
    primary.clock_lead_ms = chance(50) ? 0 : pick_between(-90000, 90000);
    begin_log(pick_between(1, 3), time_ms);
}

void primary_begin(bool stops_cleanly)
{
    primary.stops_cleanly = stops_cleanly;
    body = body ? body : g_string_new(NULL);
    primary.server_id = transaction_count = last_xid = 0;
    has_commit_times = chance(50);
    begin_server(clock_wall_ms() - pick(5000));
}

void primary_purge(void)
{
    primary_rotate();
    int64_t file = pick_between((int)binlog_file_of(primary.events[primary.oldest].start),
                                (int)binlog_file_of(end_offset));
    trace("the files before %d are purged", (int)file);
    while (binlog_file_of(primary.events[primary.oldest].start) < file)
        primary.oldest++;
}

static void lose_transactions_from(int first, bool leaves_trace)
{
    while (transaction_count > first) {
        const struct transaction *lost = &transactions[--transaction_count];
        for (int i = 0; i < lost->change_count; i++) {
            if (!lost->changes[i]->is_beyond_reach)
                rows_undo(lost->changes[i], leaves_trace);
        }
    }
}

static void cut_log_before(const struct transaction *transaction)
{
    primary.count = transaction->first_event;
    end_offset = primary.events[primary.count].start;
}

void primary_restart(void)
{
    int first = transaction_count, most_lost = primary.stops_cleanly ? 0 : pick(4);
    while (first > 0 && transaction_count - first < most_lost && transactions[first - 1].end > 0 &&
           binlog_file_of(transactions[first - 1].end) == binlog_file_of(end_offset))
        first--;
    trace("MySQL restarts, and its binlog loses %d transactions", transaction_count - first);
    end_connections();
    if (first < transaction_count)
        cut_log_before(&transactions[first]);
    if (chance(50))
        lose_transactions_from(first, true);
    transaction_count = first;
    if (primary.stops_cleanly)
        log_event(EVENT_STOP, clock_wall_ms());
    begin_file(binlog_file_of(end_offset) + 1, clock_wall_ms());
}

void primary_promote_replica(void)
{
    if (primary.server_id == MOST_SERVERS)
        return;
    trace("a replica is promoted");
    end_connections();
    int lost = chance(50) ? 0 : pick(5);
    lose_transactions_from(MAX(transaction_count - lost, 0), true);
    int first = chance(50) ? 0 : pick(transaction_count + 1);
    begin_server(first < transaction_count ? transactions[first].time_ms : clock_wall_ms());
    for (int i = first; i < transaction_count; i++) {
        if (chance(10))
            rotate(transactions[i].time_ms);
        log_transaction(&transactions[i]);
    }
}

/* A physical backup has the files as they were. After a logical one, they start again. */
void primary_restore(bool (*has_passed)(int64_t offset))
{
    take_server_down(SERVER_MYSQL, RESTORE_MS + 1);
    end_connections();
    run_for(RESTORE_MS);
    int first = transaction_count - pick_between(1, 5);
    if (first < 0)
        return;
    int count = transactions[first].first_event, lost = transaction_count - first;
    bool is_physical = transactions[first].end > 0 && count > primary.oldest && chance(80);
    int64_t offset = is_physical ? primary.events[count].start : primary.events[primary.oldest].start;
    trace("MySQL is restored, and its binlog goes on at %d:%u", (int)binlog_file_of(offset),
          binlog_position_of(offset));
    /* Going on in an older file would erase the sign of an earlier restore, whose rows are still owed. */
    bool begins_file = is_physical && (chance(50) || binlog_file_of(offset) < binlog_file_of(end_offset));
    lose_transactions_from(first, !is_physical || begins_file || has_passed(offset));
    if (is_physical)
        cut_log_before(&transactions[first]);
    else
        begin_log(binlog_file_of(offset), clock_wall_ms());
    if (begins_file)
        begin_file(binlog_file_of(offset) + 1, clock_wall_ms());
    for (int i = pick(2 * lost + 1); i > 0; i--)
        rows_change_one(false);
}

void primary_visit_commits(int64_t offset, void (*visit)(const struct change *change))
{
    for (int i = 0; i < transaction_count && transactions[i].end <= offset; i++) {
        for (int j = 0; transactions[i].kind != XA_PREPARE && j < transactions[i].change_count; j++)
            visit(transactions[i].changes[j]);
    }
}
