#include "worker/write_behind/history/rows.h"

#include <inttypes.h>
#include <xxhash.h>

/* The table has no column for them, so a row's content follows its name in `source`. The account may not
 * delete, so rows that have had their time are overwritten. */

enum { SPANS = 's', APPLIED_LISTS = 'a', ASIDE_LISTS = 'x' };
enum { LIST_KEEP_DAYS = 30, REQUEST_SIZE_WANTED = 512 << 10, ROW_SQL_MOST = 4096 };

static void put_number(GString *bytes, uint64_t number, int size)
{
    for (int shift = 8 * (size - 1); shift >= 0; shift -= 8)
        g_string_append_c(bytes, (char)(number >> shift));
}

/* Gives zeros past the end. */
static uint64_t take_number(struct text *bytes, int size)
{
    uint64_t number = 0;
    for (; size > 0 && bytes->size > 0; size--, bytes->size--)
        number = number << 8 | (uint8_t)*bytes->data++;
    return number;
}

static void put_position(GString *bytes, const struct position *position)
{
    put_number(bytes, position->major, 8);
    put_number(bytes, position->minor, 8);
    put_number(bytes, position->fingerprint, 8);
    put_number(bytes, position->epoch, 4);
    put_number(bytes, position->trailing, 4);
    put_number(bytes, position->known, 1);
}

static struct position take_position(struct text *bytes)
{
    struct position position = {.major = take_number(bytes, 8)};
    position.minor = take_number(bytes, 8);
    position.fingerprint = take_number(bytes, 8);
    position.epoch = (uint32_t)take_number(bytes, 4);
    position.trailing = (uint32_t)take_number(bytes, 4);
    position.known = take_number(bytes, 1);
    return position;
}

char *history_rows_head_name(const char *source)
{
    return g_strdup_printf("write-history:%016" PRIx64, (uint64_t)XXH3_64bits(source, strlen(source)));
}

static GString *start_name(const char *source, char group)
{
    g_autofree char *head = history_rows_head_name(source);
    return g_string_append_c(g_string_append_c(g_string_new(head), ':'), group);
}

/* The rows whose name starts with the first `size` bytes of `least`, from `least` on. */
static void append_range(GString *sql, const GString *least, size_t size)
{
    g_autoptr(GString) beyond = g_string_new_len(least->str, (gssize)size);
    beyond->str[size - 1]++;
    sql_append(sql, " WHERE source >= %b AND source < %b", sql_text(least), sql_text(beyond));
}

static struct text content_of(const struct mysql_result *rows, size_t row, size_t name_size)
{
    struct text name = mysql_result_text(rows, row, 0);
    return (struct text){name.data + name_size, name.size - name_size};
}

static bool load_spans(struct mysql_connection *connection, const char *source, struct history *history,
                       struct error *error)
{
    g_autoptr(GString) name = start_name(source, SPANS);
    g_autoptr(GString) sql = g_string_new("SELECT source, message_time_ms FROM " CHECKPOINTS_TABLE);
    append_range(sql, name, name->len);
    AUTO_ARENA(arena);
    struct mysql_result rows;
    bool read = mysql_connection_query(connection, &rows, &arena, error, "%s ORDER BY 2", sql->str);
    for (size_t row = 0; read && row < rows.row_count; row++) {
        struct text content = content_of(&rows, row, name->len);
        struct span span = {.number = (uint64_t)mysql_result_integer(&rows, row, 1), .is_stored = true};
        take_number(&content, 4); /* the slot */
        span.kind = (enum span_kind)take_number(&content, 1);
        span.to = take_position(&content);
        span.from = take_position(&content);
        span.newest_ms = (int64_t)take_number(&content, 8);
        history_restore_span(history, &span);
    }
    return read;
}

bool history_rows_load(struct mysql_connection *connection, const char *source,
                       const struct history_head *head, const struct position *checkpoint,
                       struct history *history, struct error *error)
{
    if (history_follow(history, head, checkpoint))
        return true;
    struct history loaded;
    history_init(&loaded);
    if (!load_spans(connection, source, &loaded, error)) {
        history_clear(&loaded);
        return false;
    }
    history_replace(history, &loaded, head, checkpoint);
    return true;
}

static bool fetch_group(struct mysql_connection *connection, const char *source, char group, uint64_t low,
                        uint64_t high, GArray *lists, struct error *error)
{
    g_autoptr(GString) name = start_name(source, group);
    size_t name_size = name->len;
    put_number(name, low, 8);
    g_autoptr(GString) sql = g_string_new("SELECT source FROM " CHECKPOINTS_TABLE);
    append_range(sql, name, name_size);
    g_string_append_printf(sql, " AND fingerprint <= %" PRIu64, high);
    AUTO_ARENA(arena);
    struct mysql_result rows;
    bool read = mysql_connection_query(connection, &rows, &arena, error, "%s", sql->str);
    for (size_t row = 0; read && row < rows.row_count; row++) {
        struct text content = content_of(&rows, row, name_size);
        struct message_list list = {.to = take_position(&content)};
        list.from = take_position(&content);
        list.fate = (enum fate)take_number(&content, 1);
        while (content.size > 0 && list.count < LIST_MOST_MESSAGES)
            list.digests[list.count++] = (uint32_t)take_number(&content, 4);
        g_array_append_val(lists, list);
    }
    return read;
}

bool history_rows_fetch_lists(struct mysql_connection *connection, const char *source, uint64_t low,
                              uint64_t high, struct history *history, struct error *error)
{
    return fetch_group(connection, source, APPLIED_LISTS, low, high, history->lists, error) &&
           fetch_group(connection, source, ASIDE_LISTS, low, high, history->lists, error);
}

/* Statements on their way to MySQL. */
struct history_request {
    struct mysql_connection *connection;
    GString *sql;
    bool is_inserting; /* it ends in the rows of an INSERT */
    struct error *error;
};

static void end_insert(struct history_request *request)
{
    if (request->is_inserting)
        g_string_append(request->sql, " ON DUPLICATE KEY UPDATE fingerprint = VALUES(fingerprint); ");
    request->is_inserting = false;
}

static bool make_room(struct history_request *request)
{
    size_t most = MIN(REQUEST_SIZE_WANTED, mysql_connection_server(request->connection)->largest_request / 2);
    if (request->sql->len == 0 || request->sql->len + ROW_SQL_MOST < most)
        return true;
    end_insert(request);
    g_string_truncate(request->sql, request->sql->len - strlen("; "));
    bool sent =
        mysql_connection_send(request->connection, sql_text(request->sql), NULL, NULL, request->error);
    g_string_truncate(request->sql, 0);
    return sent;
}

/* `replaced` is the condition that finds the row to overwrite, or NULL. */
static bool put_row(struct history_request *request, const GString *name, uint64_t low, uint64_t number,
                    const GString *replaced)
{
    GString *sql = request->sql;
    if (!make_room(request))
        return false;
    if (replaced) {
        end_insert(request);
        sql_append(sql, "UPDATE " CHECKPOINTS_TABLE " SET source = %b", sql_text(name));
        g_string_append_printf(sql, ", fingerprint = %" PRIu64 ", message_time_ms = %" PRIu64 "%s LIMIT 1; ",
                               low, number, replaced->str);
        return true;
    }
    g_string_append(sql, request->is_inserting ? ","
                                               : "INSERT INTO " CHECKPOINTS_TABLE
                                                 " (source, fingerprint, message_time_ms) VALUES ");
    sql_append(sql, "(%b", sql_text(name));
    g_string_append_printf(sql, ",%" PRIu64 ",%" PRIu64 ")", low, number);
    request->is_inserting = true;
    return true;
}

static bool store_span(struct history_request *request, const char *source, const struct span *span)
{
    g_autoptr(GString) name = start_name(source, SPANS);
    g_autoptr(GString) slot = g_string_new(NULL);
    g_string_append_printf(name, "%04u", (unsigned)(span->number % HISTORY_MOST_SPANS));
    append_range(slot, name, name->len);
    put_number(name, span->kind, 1);
    put_position(name, &span->to);
    put_position(name, &span->from);
    put_number(name, (uint64_t)span->newest_ms, 8);
    return put_row(request, name, 0, span->number,
                   span->is_stored || span->number >= HISTORY_MOST_SPANS ? slot : NULL);
}

static bool store_spans(struct history_request *request, const char *source, const GArray *spans)
{
    for (size_t i = 0; i < spans->len; i++) {
        if (span_at(spans, i)->has_changed && !store_span(request, source, span_at(spans, i)))
            return false;
    }
    return true;
}

static bool store_list(struct history_request *request, const char *source, const struct message_list *list,
                       struct text replaced)
{
    g_autoptr(GString) name = start_name(source, list->fate == FATE_APPLIED ? APPLIED_LISTS : ASIDE_LISTS);
    put_position(name, &list->to);
    put_position(name, &list->from);
    put_number(name, list->fate, 1);
    for (uint32_t i = 0; i < list->count; i++)
        put_number(name, list->digests[i], 4);
    g_autoptr(GString) condition = replaced.data ? g_string_new(NULL) : NULL;
    if (condition)
        sql_append(condition, " WHERE source = %b", replaced);
    return put_row(request, name, position_last_major(&list->from), 0, condition);
}

static bool find_expired_lists(const struct history_request *request, const char *source, size_t most,
                               struct mysql_result *expired, struct arena *arena)
{
    g_autoptr(GString) name = start_name(source, APPLIED_LISTS);
    g_autoptr(GString) range = g_string_new(NULL);
    append_range(range, name, name->len);
    return mysql_connection_query(
        request->connection, expired, arena, request->error,
        "SELECT source FROM (SELECT source, updated_at FROM " CHECKPOINTS_TABLE
        "%s ORDER BY source LIMIT %d) AS lowest WHERE updated_at < NOW() - INTERVAL %d DAY",
        range->str, (int64_t)most, (int64_t)LIST_KEEP_DAYS);
}

/* Lists of messages set aside never expire, or a later replay would set them aside again. */
static bool store_lists(struct history_request *request, const char *source, const GArray *lists)
{
    AUTO_ARENA(arena);
    struct mysql_result expired;
    bool stored =
        find_expired_lists(request, source, 1, &expired, &arena) &&
        (expired.row_count == 0 || find_expired_lists(request, source, lists->len, &expired, &arena));
    for (size_t i = 0; stored && i < lists->len; i++)
        stored = store_list(request, source, list_at(lists, i),
                            i < expired.row_count ? mysql_result_text(&expired, i, 0) : (struct text){0});
    return stored;
}

bool history_rows_store(struct mysql_connection *connection, const char *source, struct history *history,
                        GString *sql, struct error *error)
{
    if (!history_has_changed(history))
        return true;
    history->stamp = (uint32_t)g_random_int_range(2, INT32_MAX);
    struct history_request request = {connection, sql, false, error};
    bool stored = store_spans(&request, source, history->moves) &&
                  store_spans(&request, source, history->asides) &&
                  (history->new_lists->len == 0 || store_lists(&request, source, history->new_lists));
    end_insert(&request);
    return stored;
}
