#include "worker/sources/binlog/server.h"

#include <xxhash.h>

#include "common/clock.h"
#include "common/mysql/dump.h"

/* Heartbeats come every second, so this much silence means a lost server. */
enum { LONGEST_TIMEOUT_MS = 5000 };

void binlog_server_init(struct binlog_server *server, const struct configuration *configuration,
                        bool follows_primary)
{
    *server =
        (struct binlog_server){invalidate_binlog_server(configuration), .follows_primary = follows_primary};
    server->settings.timeout_ms = MIN(server->settings.timeout_ms, LONGEST_TIMEOUT_MS);
    server->queries = mysql_connection_new(&server->settings);
    server->dump = mysql_connection_new(&server->settings);
    mysql_connection_limit_packets(server->dump, BINLOG_LARGEST_EVENT);
}

void binlog_server_clear(struct binlog_server *server)
{
    mysql_connection_free(server->queries);
    mysql_connection_free(server->dump);
    arena_free(&server->file_arena);
}

void binlog_server_interrupt(struct binlog_server *server)
{
    mysql_connection_interrupt(server->queries);
    mysql_connection_interrupt(server->dump);
}

static bool has_binlog(struct binlog_server *server, bool is_on, struct error *error)
{
    server->has_lacked_binlog |= !is_on;
    if (!is_on)
        server->watch = (struct server_watch){0};
    return is_on || error_set(error, "MySQL has no binlog; start it with log_bin");
}

bool binlog_server_open(struct binlog_server *server, struct error *error)
{
    if (mysql_connection_is_open(server->queries))
        return true;
    AUTO_ARENA(arena);
    struct mysql_result facts;
    mysql_connection_set_role(server->queries, MYSQL_ROLE_ANY);
    if (!mysql_connection_open(server->queries, error) ||
        !mysql_connection_query(server->queries, &facts, &arena, error,
                                "SELECT ROUND(1000 * UNIX_TIMESTAMP(NOW(3))), @@log_bin") ||
        !has_binlog(server, mysql_result_integer(&facts, 0, 1), error)) {
        binlog_server_close(server);
        return false;
    }
    server->clock_lead_ms = mysql_result_integer(&facts, 0, 0) - clock_wall_ms();
    if (server->follows_primary)
        mysql_connection_set_role(server->queries, mysql_connection_server(server->queries)->is_read_only
                                                       ? MYSQL_ROLE_PRIMARY_PREFERRED
                                                       : MYSQL_ROLE_PRIMARY_FOR_CACHE);
    return true;
}

void binlog_server_close(struct binlog_server *server)
{
    mysql_connection_close(server->queries);
    mysql_connection_close(server->dump);
}

uint64_t binlog_server_identity(const struct binlog_server *server)
{
    const struct mysql_server *facts = mysql_connection_server(server->queries);
    return XXH3_64bits_withSeed(facts->uuid, strlen(facts->uuid),
                                (uint64_t)facts->id << 32 | facts->host_hash) |
           1;
}

static bool read_offset(const struct mysql_result *result, size_t row, int64_t *offset, struct error *error)
{
    int64_t file = binlog_file_number(mysql_result_text(result, row, 0));
    *offset = binlog_offset(file, (uint64_t)MAX(mysql_result_integer(result, row, 1), BINLOG_FIRST_POSITION));
    return file > 0 || error_set(error, "the binlog's file %s has no number from 1 to %d",
                                 mysql_result_string(result, row, 0), BINLOG_LAST_FILE);
}

static bool ask(struct binlog_server *server, const char *statement, struct mysql_result *result,
                struct arena *arena, struct error *error)
{
    return mysql_connection_query(server->queries, result, arena, error, "%s", statement) &&
           (result->row_count > 0 || error_set(error, "%s shows nothing", statement));
}

bool binlog_server_find_end(struct binlog_server *server, struct binlog_end *end, struct error *error)
{
    AUTO_ARENA(arena);
    struct mysql_result status;
    int64_t offset, time_ms = clock_wall_ms() + server->clock_lead_ms;
    if (!ask(server, mysql_connection_server(server->queries)->binlog_status, &status, &arena, error) ||
        !read_offset(&status, 0, &offset, error))
        return false;
    *end = (struct binlog_end){offset, time_ms};
    server_watch_note_answer(&server->watch, clock_wall_ms());
    return true;
}

bool binlog_server_list_files(struct binlog_server *server, struct error *error)
{
    struct mysql_result logs;
    server->file_count = 0;
    arena_reset(&server->file_arena);
    if (!ask(server, "SHOW BINARY LOGS", &logs, &server->file_arena, error))
        return false;
    server->files = ARENA_NEW(&server->file_arena, struct binlog_file, logs.row_count);
    for (size_t row = 0; row < logs.row_count; row++) {
        struct binlog_file *file = &server->files[row];
        if (!read_offset(&logs, row, &file->end, error))
            return false;
        file->name = mysql_result_string(&logs, row, 0);
        file->start = binlog_offset(binlog_file_of(file->end), BINLOG_FIRST_POSITION);
    }
    server->file_count = logs.row_count;
    return true;
}

collation_names *binlog_server_read_collations(struct binlog_server *server, struct error *error)
{
    enum { FIRST_MARIADB_WITH_SHARED_COLLATIONS = 101001 };
    const struct mysql_server *facts = mysql_connection_server(server->queries);
    AUTO_ARENA(arena);
    struct mysql_result rows;
    if (!mysql_connection_query(server->queries, &rows, &arena, error,
                                "SELECT ID, CHARACTER_SET_NAME FROM information_schema.%s",
                                facts->is_mariadb && facts->version >= FIRST_MARIADB_WITH_SHARED_COLLATIONS
                                    ? "COLLATION_CHARACTER_SET_APPLICABILITY"
                                    : "COLLATIONS"))
        return NULL;
    collation_names *names = g_hash_table_new(NULL, NULL);
    for (size_t row = 0; row < rows.row_count; row++)
        g_hash_table_insert(names, GUINT_TO_POINTER(mysql_result_integer(&rows, row, 0)),
                            (void *)g_intern_string(mysql_result_string(&rows, row, 1)));
    return names;
}

const struct binlog_file *binlog_server_file_at(const struct binlog_server *server, int64_t offset)
{
    for (const struct binlog_file *file = server->files; file < server->files + server->file_count; file++) {
        if (file->start <= offset && offset <= file->end)
            return file;
    }
    return NULL;
}

int64_t binlog_server_bytes_between(const struct binlog_server *server, int64_t from, int64_t until)
{
    if (binlog_file_of(from) >= binlog_file_of(until))
        return MAX(until - from, 0);
    int64_t bytes = binlog_position_of(until);
    for (const struct binlog_file *file = server->files; file < server->files + server->file_count; file++)
        bytes += binlog_file_of(file->start) < binlog_file_of(until)
                     ? MAX(file->end - MAX(file->start, from), 0)
                     : 0;
    return bytes;
}

/* A server drops a reader when another comes with its id. MySQL goes by the UUID instead if there is one, and
 * few people give a replica an id above 2^31. A reader may be held up by Redis for a long time. */
bool binlog_server_start_dump(struct binlog_server *server, int64_t offset, struct error *error)
{
    const struct binlog_file *file = binlog_server_file_at(server, offset);
    g_autofree char *uuid = g_uuid_string_random();
    mysql_connection_close(server->dump);
    return (file || error_set(error, "the binlog has changed while it was looked at")) &&
           mysql_connection_open(server->dump, error) &&
           (mysql_server_is_same(mysql_connection_server(server->dump),
                                 mysql_connection_server(server->queries)) ||
            error_set(error, "two connections to %s reach different servers",
                      server->settings.url.address.name)) &&
           (!mysql_connection_server(server->dump)->is_behind_proxysql ||
            error_set(
                error,
                "ProxySQL can't send the binlog; give the primary's own address as invalidate.binlog.url")) &&
           mysql_connection_run(
               server->dump, error,
               "SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', "
               "@master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000, "
               "@slave_uuid = %t, @replica_uuid = %t, @mariadb_slave_capability = 4, "
               "SESSION net_write_timeout = 600",
               uuid, uuid) &&
           mysql_dump_start(server->dump, file->name, binlog_position_of(offset),
                            g_random_int() | UINT32_C(1) << 31, error);
}

static bool read_event(struct binlog_server *server, struct binlog_cursor *cursor, struct binlog_event *event,
                       bool *is_damaged, struct error *error)
{
    struct text bytes;
    bool is_sent = mysql_dump_read_event(server->dump, &bytes, error);
    bool is_read = is_sent && binlog_cursor_read(cursor, bytes, event, error);
    *is_damaged = !is_read && (is_sent || mysql_dump_cannot_be_sent(server->dump) ||
                               mysql_dump_met_large_event(server->dump));
    return is_read;
}

/* One that can't be read counts as new, so that the search goes to an earlier one. */
static bool is_file_older(struct binlog_server *server, const struct binlog_file *file, int64_t time_ms,
                          bool *is_older, struct error *error)
{
    enum { TIME_GRAIN_MS = 1000 };
    struct binlog_cursor cursor = {0};
    struct binlog_event event;
    bool is_damaged = false, is_read = binlog_server_start_dump(server, file->start, error);
    while (is_read && !cursor.has_format)
        is_read = read_event(server, &cursor, &event, &is_damaged, error);
    *is_older = is_read && cursor.time_ms + TIME_GRAIN_MS <= time_ms;
    return is_read || is_damaged;
}

/* It stops early at an event that it can't read, which is left to the reading. */
static bool find_time_in_file(struct binlog_server *server, const struct binlog_file *file, int64_t time_ms,
                              int64_t *offset, struct error *error)
{
    struct binlog_cursor cursor = {0};
    struct binlog_event event;
    bool is_damaged = false;
    *offset = file->start;
    if (!binlog_server_start_dump(server, file->start, error))
        return false;
    while (read_event(server, &cursor, &event, &is_damaged, error)) {
        int64_t end = binlog_offset(cursor.file, cursor.position);
        if (event.kind == BINLOG_GTID && cursor.position <= UINT32_MAX)
            *offset = end - (int64_t)event.whole.size;
        if (event.kind != BINLOG_OF_DUMP && cursor.time_ms / 1000 >= time_ms / 1000)
            return true;
        if (end >= file->end) {
            *offset = file + 1 < server->files + server->file_count ? file[1].start : file->end;
            return true;
        }
    }
    return is_damaged;
}

bool binlog_server_find_time(struct binlog_server *server, int64_t time_ms, int64_t *offset,
                             struct error *error)
{
    size_t older = 0; /* how many files began before that time */
    for (size_t most = server->file_count; older < most;) {
        size_t middle = (older + most) / 2;
        bool is_older;
        if (!is_file_older(server, &server->files[middle], time_ms, &is_older, error))
            return false;
        if (is_older)
            older = middle + 1;
        else
            most = middle;
    }
    *offset = server->files[0].start;
    bool is_found =
        older == 0 || find_time_in_file(server, &server->files[older - 1], time_ms, offset, error);
    mysql_connection_close(server->dump);
    return is_found;
}

bool binlog_server_measure_event_before(struct binlog_server *server, int64_t offset, uint32_t *size,
                                        struct error *error)
{
    struct binlog_cursor cursor = {0};
    struct binlog_event event;
    int64_t end = binlog_offset(binlog_file_of(offset), BINLOG_FIRST_POSITION);
    bool is_damaged = false, is_read = end == offset || binlog_server_start_dump(server, end, error);
    int unlogged = 0;
    *size = 0;
    while (is_read && end < offset && (is_read = read_event(server, &cursor, &event, &is_damaged, error))) {
        /* Two may come at the start. More are heartbeats, so the file has become shorter. */
        if (event.kind == BINLOG_OF_DUMP && ++unlogged > 2)
            break;
        end = binlog_offset(cursor.file, cursor.position);
        if (end == offset && event.kind != BINLOG_FORMAT)
            *size = (uint32_t)event.whole.size;
    }
    mysql_connection_close(server->dump);
    return is_read || is_damaged;
}

/* It asks for the event after it, since a row of the answer holds a statement whole. */
bool binlog_server_skip_event(struct binlog_server *server, int64_t *offset, struct error *error)
{
    const struct binlog_file *file = binlog_server_file_at(server, *offset);
    AUTO_ARENA(arena);
    struct mysql_result next;
    if (!(file || error_set(error, "the binlog has changed while it was looked at")) ||
        !mysql_connection_query(server->queries, &next, &arena, error,
                                "SHOW BINLOG EVENTS IN %t FROM %d LIMIT 1, 1", file->name,
                                (int64_t)binlog_position_of(*offset)))
        return false;
    int64_t start = *offset;
    *offset = file->end;
    return (next.row_count == 0 || read_offset(&next, 0, offset, error)) &&
           (*offset > start || error_set(error, "the server doesn't say where an event ends"));
}
