/* Takes the place of the product's connection to MySQL, for those who read the binlog. */
#include "tests/simulation/binlog/connection.h"

#include "common/mysql/catalog.h"
#include "common/mysql/dump.h"
#include "tests/simulation/binlog/primary.h"
#include "tests/simulation/cache/trial.h"
#include "worker/sources/binlog/server.h"

enum { HEARTBEAT_MS = 1000, ERROR_CANNOT_SEND = 1236, ERROR_LOST = 2013 };

struct mysql_connection {
    bool is_open, is_interrupted;
    int restarts; /* the primary's, as of when it opened */
    unsigned error_code;
    struct mysql_server server;

    /* Of its dump. */
    int64_t offset;
    int next; /* the event to send */
    enum { OWES_FILE_NAME, OWES_FORMAT, SENDS_EVENTS } stage;
    GString *packet;
};

static struct mysql_server describe_primary(void)
{
    return (struct mysql_server){
        .version = 80400, .binlog_status = "SHOW BINARY LOG STATUS", .id = primary.server_id};
}

uint64_t connection_primary_identity(void)
{
    struct mysql_connection connection = {.server = describe_primary()};
    return binlog_server_identity(&(struct binlog_server){.queries = &connection});
}

static bool fail_with(struct mysql_connection *connection, unsigned code, struct error *error)
{
    connection->is_open = false;
    connection->error_code = code;
    return error_set(error, "%s",
                     code == ERROR_LOST ? "the connection is lost" : "the binlog has no such event");
}

static bool is_connected(struct mysql_connection *connection, struct error *error)
{
    return (connection->is_open && !connection->is_interrupted && connection->restarts == primary.restarts &&
            can_reach(SERVER_MYSQL) && !(allowed_faults & LOST_REPLIES && pick(300) == 0)) ||
           fail_with(connection, ERROR_LOST, error);
}

/* One way, to the server or back. It mostly takes no time, since a change of fiber is dear. */
static bool travel(struct mysql_connection *connection, struct error *error)
{
    if (!connection->is_interrupted && chance(15))
        fiber_wait(connection, chance(5) ? pick(300) : pick(5));
    return is_connected(connection, error);
}

struct mysql_connection *mysql_connection_new(const struct mysql_settings *settings)
{
    (void)settings;
    struct mysql_connection *connection = g_new(struct mysql_connection, 1);
    *connection = (struct mysql_connection){.packet = g_string_new(NULL)};
    return connection;
}

void mysql_connection_free(struct mysql_connection *connection)
{
    g_string_free(connection->packet, true);
    g_free(connection);
}

void mysql_connection_limit_packets(struct mysql_connection *connection, size_t most_bytes)
{
    (void)connection, (void)most_bytes;
}

bool mysql_connection_open(struct mysql_connection *connection, struct error *error)
{
    if (connection->is_open)
        return true;
    connection->is_open = true;
    connection->restarts = primary.restarts;
    connection->server = describe_primary();
    return travel(connection, error);
}

void mysql_connection_close(struct mysql_connection *connection)
{
    connection->is_open = false;
}

bool mysql_connection_is_open(const struct mysql_connection *connection)
{
    return connection->is_open;
}

void mysql_connection_interrupt(struct mysql_connection *connection)
{
    connection->is_interrupted = true;
    fibers_wake(connection);
    fibers_wake(&primary);
}

const struct mysql_server *mysql_connection_server(const struct mysql_connection *connection)
{
    return &connection->server;
}

unsigned mysql_connection_error_code(const struct mysql_connection *connection)
{
    return connection->error_code;
}

bool mysql_connection_run(struct mysql_connection *connection, struct error *error, const char *format, ...)
{
    (void)format;
    return travel(connection, error);
}

static void list_files(struct mysql_result *result, int first_event, struct arena *arena)
{
    size_t count =
        (size_t)(binlog_file_of(primary_end()) - binlog_file_of(primary.events[first_event].start) + 1);
    *result = (struct mysql_result){count, 2, .cells = ARENA_NEW(arena, struct text, 2 * count)};
    struct text *cell = result->cells;
    for (int i = first_event; i < primary.count; i++) {
        int64_t end = primary.events[i].end;
        if (i + 1 < primary.count && primary.events[i + 1].start == end)
            continue;
        *cell++ = text_from(arena_format(arena, "binlog.%06d", (int)binlog_file_of(end)));
        *cell++ = text_from(arena_format(arena, "%u", binlog_position_of(end)));
    }
}

static void describe_settings(struct mysql_result *result, struct arena *arena)
{
    *result = (struct mysql_result){1, 2, .cells = ARENA_NEW(arena, struct text, 2)};
    result->cells[0] = text_from(arena_format(arena, "%" G_GINT64_FORMAT, primary_time_ms()));
    result->cells[1] = TEXT("1");
}

static void describe_variable(struct mysql_result *result, const char *name, const char *value,
                              struct arena *arena)
{
    *result = (struct mysql_result){1, 2, .cells = ARENA_NEW(arena, struct text, 2)};
    result->cells[0] = text_from(name);
    result->cells[1] = text_from(value);
}

bool mysql_connection_query(struct mysql_connection *connection, struct mysql_result *result,
                            struct arena *arena, struct error *error, const char *format, ...)
{
    *result = (struct mysql_result){0};
    if (!travel(connection, error))
        return false;
    va_list arguments;
    va_start(arguments, format);
    const char *statement = strcmp(format, "%s") == 0 ? va_arg(arguments, const char *) : format;
    va_end(arguments);
    if (strcmp(statement, connection->server.binlog_status) == 0)
        list_files(result, primary.count - 1, arena);
    else if (strcmp(statement, "SHOW BINARY LOGS") == 0)
        list_files(result, primary.oldest, arena);
    else if (strstr(statement, "@@log_bin"))
        describe_settings(result, arena);
    else if (strstr(statement, "innodb_native_foreign_keys")) /* so that cascades need no looking for */
        describe_variable(result, "innodb_native_foreign_keys", "OFF", arena);
    else if (!strstr(statement, "CHARACTER_SET_NAME"))
        g_error("this statement has no model: %s", statement);
    return travel(connection, error);
}

bool mysql_catalog_read_columns(struct mysql_connection *connection, const char *database, const char *name,
                                struct mysql_table *table, struct arena *arena, struct error *error)
{
    (void)arena;
    static struct mysql_column id = {"id", 0, "int", "int", "", "", .precision = 10};
    *table = (struct mysql_table){database, name, .columns = &id, .column_count = 1};
    return travel(connection, error);
}

bool mysql_dump_start(struct mysql_connection *connection, const char *file, uint32_t position,
                      uint32_t server_id, struct error *error)
{
    (void)server_id;
    if (!travel(connection, error))
        return false;
    connection->offset = binlog_offset(binlog_file_number(text_from(file)), position);
    connection->stage = OWES_FILE_NAME;
    connection->next = 0;
    while (connection->next < primary.count && primary.events[connection->next].end <= connection->offset)
        connection->next++;
    return true;
}

/* NULL if the file is gone, or ends before the offset. */
static const struct logged_event *find_format(int64_t offset)
{
    const struct logged_event *format = NULL;
    for (const struct logged_event *event = primary.events + primary.oldest;
         event < primary.events + primary.count; event++) {
        if (binlog_file_of(event->start) != binlog_file_of(offset))
            continue;
        format = format ? format : event;
        if (event->end >= offset)
            return format;
    }
    return NULL;
}

static bool send_event(struct mysql_connection *connection, struct text *bytes, struct error *error)
{
    const struct logged_event *event = &primary.events[connection->next++];
    *bytes = event->bytes;
    bool is_at_event = event->start == connection->offset && connection->next > primary.oldest;
    connection->offset = event->end;
    return is_at_event || fail_with(connection, ERROR_CANNOT_SEND, error);
}

bool mysql_dump_read_event(struct mysql_connection *connection, struct text *event, struct error *error)
{
    for (int64_t heartbeat_ms = time_now_ms + HEARTBEAT_MS;
         connection->stage == SENDS_EVENTS && connection->next == primary.count &&
         time_now_ms < heartbeat_ms && !connection->is_interrupted &&
         connection->restarts == primary.restarts;)
        fiber_wait(&primary, heartbeat_ms - time_now_ms);
    if (!(chance(20) ? travel : is_connected)(connection, error))
        return false;
    const struct logged_event *next =
        connection->next < primary.count ? &primary.events[connection->next] : NULL;
    if (connection->stage == SENDS_EVENTS && next && next->start > connection->offset) {
        connection->offset = binlog_offset(binlog_file_of(connection->offset) + 1, BINLOG_FIRST_POSITION);
        connection->stage = OWES_FILE_NAME;
    }
    if (connection->stage == SENDS_EVENTS) {
        if (next)
            return send_event(connection, event, error);
        event_write_artificial(connection->packet, EVENT_HEARTBEAT, connection->offset);
    } else {
        const struct logged_event *format = find_format(connection->offset);
        if (!format)
            return fail_with(connection, ERROR_CANNOT_SEND, error);
        if (connection->stage++ == OWES_FILE_NAME)
            event_write_artificial(connection->packet, EVENT_ROTATE, connection->offset);
        else if (format == next)
            return send_event(connection, event, error);
        else
            event_write_format_again(connection->packet, format->bytes);
    }
    *event = (struct text){connection->packet->str, connection->packet->len};
    return true;
}
