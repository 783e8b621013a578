#include "common/mysql/connection.h"

#include <fcntl.h>
#include <mysql.h>
#include <openssl/x509.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/config/password.h"

enum { PACKET_HEADROOM = 1024, LARGEST_PACKET = 1024 * 1024 * 1024 };

struct mysql_connection {
    const struct mysql_settings *settings;
    MYSQL *handle; /* NULL while closed */
    struct mysql_server server;
    enum mysql_failure failure;
    unsigned error_code;
    int time_zone_offset;

    GMutex lock; /* guards the rest, which mysql_connection_interrupt uses */
    int socket;  /* our own descriptor, since the library closes its one whenever it likes; -1 while closed */
    bool interrupted;
};

const char *mysql_result_string(const struct mysql_result *result, size_t row, size_t column)
{
    const char *string = mysql_result_text(result, row, column).data;
    return string ? string : "";
}

int64_t mysql_result_integer(const struct mysql_result *result, size_t row, size_t column)
{
    return g_ascii_strtoll(mysql_result_string(result, row, column), NULL, 10);
}

static void *start_library(void *unused)
{
    if (mysql_library_init(0, NULL, NULL) != 0)
        g_error("the MySQL client library cannot start");
    return unused;
}

struct mysql_connection *mysql_connection_new(const struct mysql_settings *settings)
{
    static GOnce library = G_ONCE_INIT;
    g_once(&library, start_library, NULL);
    struct mysql_connection *connection = g_new0(struct mysql_connection, 1);
    connection->settings = settings;
    connection->socket = -1;
    g_mutex_init(&connection->lock);
    return connection;
}

void mysql_connection_free(struct mysql_connection *connection)
{
    if (!connection)
        return;
    mysql_connection_close(connection);
    g_mutex_clear(&connection->lock);
    g_free(connection);
}

void mysql_connection_close(struct mysql_connection *connection)
{
    g_clear_pointer(&connection->handle, mysql_close);
    g_mutex_lock(&connection->lock);
    if (connection->socket >= 0)
        close(connection->socket);
    connection->socket = -1;
    g_mutex_unlock(&connection->lock);
}

void mysql_connection_interrupt(struct mysql_connection *connection)
{
    g_mutex_lock(&connection->lock);
    connection->interrupted = true;
    if (connection->socket >= 0)
        shutdown(connection->socket, SHUT_RDWR);
    g_mutex_unlock(&connection->lock);
}

static bool fail_closed(struct mysql_connection *connection, const char *reason, struct error *error)
{
    connection->failure = MYSQL_FAILURE_CONNECTION;
    connection->error_code = 0;
    mysql_connection_close(connection);
    return error_set(error, "%s", reason);
}

static bool fail(struct mysql_connection *connection, struct error *error)
{
    connection->error_code = mysql_errno(connection->handle);
    connection->failure = mysql_failure_classify(connection->error_code, mysql_sqlstate(connection->handle));
    error_write(error, "%s (MySQL error %u)", mysql_error(connection->handle), connection->error_code);
    if (connection->failure == MYSQL_FAILURE_CONNECTION || connection->failure == MYSQL_FAILURE_READ_ONLY)
        mysql_connection_close(connection);
    return false;
}

static unsigned whole_seconds(int64_t milliseconds)
{
    return (unsigned)((milliseconds + 999) / 1000);
}

/* Left alone, either library may use TLS without verifying, or fall back to plain text. */
static void choose_tls(MYSQL *handle, const struct mysql_settings *settings)
{
#ifdef LIBMARIADB
    my_bool wanted = settings->uses_tls;
    mysql_options(handle, MYSQL_OPT_SSL_ENFORCE, &wanted);
    mysql_options(handle, MYSQL_OPT_SSL_VERIFY_SERVER_CERT, &wanted);
#else
    unsigned mode = settings->uses_tls ? SSL_MODE_VERIFY_IDENTITY : SSL_MODE_DISABLED;
    bool encrypt_password = true;
    mysql_options(handle, MYSQL_OPT_SSL_MODE, &mode);
    mysql_options(handle, MYSQL_OPT_GET_SERVER_PUBLIC_KEY, &encrypt_password);
#endif
    const struct mysql_tls_settings *tls = &settings->tls;
    if (tls->ca_file)
        mysql_options(handle, MYSQL_OPT_SSL_CA, tls->ca_file);
    else if (settings->uses_tls)
        mysql_options(handle, MYSQL_OPT_SSL_CAPATH, X509_get_default_cert_dir());
    if (tls->certificate_file) {
        mysql_options(handle, MYSQL_OPT_SSL_CERT, tls->certificate_file);
        mysql_options(handle, MYSQL_OPT_SSL_KEY, tls->key_file ? tls->key_file : tls->certificate_file);
    }
}

static void choose_options(MYSQL *handle, const struct mysql_settings *settings)
{
    unsigned connect_timeout = whole_seconds(settings->connect_timeout_ms);
    unsigned timeout = whole_seconds(settings->timeout_ms);
    unsigned protocol = MYSQL_PROTOCOL_TCP; /* or "localhost" would mean a socket file, whatever the port */
    unsigned server_may_read_files = 0;
    unsigned long largest_packet = LARGEST_PACKET;
    mysql_options(handle, MYSQL_OPT_CONNECT_TIMEOUT, &connect_timeout);
    mysql_options(handle, MYSQL_OPT_READ_TIMEOUT, &timeout);
    mysql_options(handle, MYSQL_OPT_WRITE_TIMEOUT, &timeout);
    mysql_options(handle, MYSQL_OPT_PROTOCOL, &protocol);
    mysql_options(handle, MYSQL_OPT_LOCAL_INFILE, &server_may_read_files);
    mysql_options(handle, MYSQL_OPT_MAX_ALLOWED_PACKET, &largest_packet);
    mysql_options(handle, MYSQL_SET_CHARSET_NAME, "utf8mb4");
    mysql_options4(handle, MYSQL_OPT_CONNECT_ATTR_ADD, "program_name", "cachewarden");
    choose_tls(handle, settings);
}

/* Returns false if the connection has been interrupted. */
static bool watch_socket(struct mysql_connection *connection)
{
    g_mutex_lock(&connection->lock);
    bool interrupted = connection->interrupted;
    if (connection->handle) {
#ifdef LIBMARIADB
        int socket = mysql_get_socket(connection->handle);
#else
        int socket = connection->handle->net.fd;
#endif
        connection->socket = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    }
    g_mutex_unlock(&connection->lock);
    return !interrupted;
}

/* Strict, with the server's own rules for dates, and none of the modes that change how SQL is read. */
static const char *choose_sql_mode(const char *server_mode, struct arena *arena)
{
    static const char *const kept[] = {"NO_ZERO_DATE", "NO_ZERO_IN_DATE", "ALLOW_INVALID_DATES",
                                       "TIME_TRUNCATE_FRACTIONAL", "TIME_ROUND_FRACTIONAL"};
    const char *mode =
        "STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION";
    for (size_t i = 0; i < G_N_ELEMENTS(kept); i++) {
        if (strstr(server_mode, kept[i]))
            mode = arena_format(arena, "%s,%s", mode, kept[i]);
    }
    return mode;
}

static bool prepare_session(struct mysql_connection *connection, struct arena *arena, struct error *error)
{
    struct mysql_result facts;
    if (!mysql_connection_query(
            connection, &facts, arena, error,
            "SELECT VERSION(), @@max_allowed_packet, @@lower_case_table_names, @@sql_mode"))
        return false;
    connection->server = (struct mysql_server){
        .is_mariadb = strstr(mysql_result_string(&facts, 0, 0), "MariaDB") != NULL,
        .largest_request = (size_t)MAX(mysql_result_integer(&facts, 0, 1) - PACKET_HEADROOM, 0),
        .folds_table_names = mysql_result_integer(&facts, 0, 2) != 0,
    };
    /* MySQL's library takes every MariaDB before 11 for 5.5.5. */
    char *part = (char *)mysql_result_string(&facts, 0, 0);
    for (int i = 0; i < 3; i++, part += *part == '.')
        connection->server.version = connection->server.version * 100 + strtoul(part, &part, 10);

    connection->time_zone_offset = 0;
    int64_t lock_wait = whole_seconds(connection->settings->timeout_ms) / 2;
    return mysql_connection_run(
        connection, error,
        "SET NAMES utf8mb4; SET SESSION sql_mode = %t, time_zone = '+00:00', autocommit = 1, "
        "completion_type = 0, sql_safe_updates = 0, sql_select_limit = 18446744073709551615, "
        "sql_quote_show_create = 1, foreign_key_checks = 1, unique_checks = 1, "
        "innodb_lock_wait_timeout = %d, lock_wait_timeout = %d; "
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        choose_sql_mode(mysql_result_string(&facts, 0, 3), arena), lock_wait, lock_wait);
}

static bool log_in(struct mysql_connection *connection, struct error *error)
{
    const struct url *url = &connection->settings->url;
    if (!watch_socket(connection))
        return fail_closed(connection, "interrupted", error);
    connection->handle = mysql_init(NULL);
    if (!connection->handle)
        return fail_closed(connection, "out of memory", error);
    choose_options(connection->handle, connection->settings);
    g_autofree char *password = password_current(url->password_file, url->password);
    if (!mysql_real_connect(connection->handle, url->address.host, url->user, password ? password : "",
                            *url->path ? url->path : NULL, (unsigned)url->address.port, NULL,
                            CLIENT_MULTI_STATEMENTS | CLIENT_FOUND_ROWS))
        return fail(connection, error);
    if (connection->settings->uses_tls && !mysql_get_ssl_cipher(connection->handle))
        return fail_closed(connection, "the server does not offer TLS", error);
    return watch_socket(connection) || fail_closed(connection, "interrupted", error);
}

bool mysql_connection_open(struct mysql_connection *connection, struct error *error)
{
    if (connection->handle)
        return true;
    struct arena arena = {0};
    bool opened = log_in(connection, error) && prepare_session(connection, &arena, error);
    arena_free(&arena);
    if (opened)
        return true;
    mysql_connection_close(connection);
    return error_prefix(error, "cannot connect to MySQL at %s", connection->settings->url.address.name);
}

struct mysql_connection *mysql_connection_start(const struct mysql_settings *settings, struct arena *arena,
                                                struct error *error)
{
    struct mysql_connection *connection = mysql_connection_new(settings);
    arena_adopt(arena, connection, (void (*)(void *))mysql_connection_free);
    return mysql_connection_open(connection, error) ? connection : NULL;
}

bool mysql_connection_is_open(const struct mysql_connection *connection)
{
    return connection->handle;
}

const struct mysql_settings *mysql_connection_settings(const struct mysql_connection *connection)
{
    return connection->settings;
}

const struct mysql_server *mysql_connection_server(const struct mysql_connection *connection)
{
    return &connection->server;
}

enum mysql_failure mysql_connection_failure(const struct mysql_connection *connection)
{
    return connection->failure;
}

unsigned mysql_connection_error_code(const struct mysql_connection *connection)
{
    return connection->error_code;
}

static enum mysql_value_kind kind_of(const MYSQL_FIELD *field)
{
    enum { BINARY_CHARACTER_SET = 63 };
    if (field->flags & (ENUM_FLAG | SET_FLAG))
        return MYSQL_VALUE_LABEL;
    if (field->type == MYSQL_TYPE_DATE || field->type == MYSQL_TYPE_TIME ||
        field->type == MYSQL_TYPE_DATETIME || field->type == MYSQL_TYPE_TIMESTAMP)
        return MYSQL_VALUE_TIME;
    if (IS_NUM(field->type))
        return MYSQL_VALUE_NUMBER;
    return field->charsetnr == BINARY_CHARACTER_SET ? MYSQL_VALUE_BYTES : MYSQL_VALUE_TEXT;
}

static struct mysql_result copy_rows(MYSQL_RES *rows, struct arena *arena)
{
    struct mysql_result result = {.row_count = mysql_num_rows(rows), .column_count = mysql_num_fields(rows)};
    result.kinds = ARENA_NEW(arena, enum mysql_value_kind, result.column_count);
    for (unsigned i = 0; i < result.column_count; i++)
        result.kinds[i] = kind_of(mysql_fetch_field_direct(rows, i));
    struct text *cell = result.cells = ARENA_NEW(arena, struct text, result.row_count * result.column_count);
    for (MYSQL_ROW row; (row = mysql_fetch_row(rows));) {
        const unsigned long *sizes = mysql_fetch_lengths(rows);
        for (size_t i = 0; i < result.column_count; i++, cell++) {
            if (row[i])
                *cell = arena_copy(arena, (struct text){row[i], sizes[i]});
        }
    }
    return result;
}

static bool read_result(MYSQL *handle, GArray *results, struct arena *arena)
{
    MYSQL_RES *rows = mysql_store_result(handle);
    if (!rows && mysql_field_count(handle) > 0)
        return false;
    if (results) {
        struct mysql_result result = rows ? copy_rows(rows, arena) : (struct mysql_result){0};
        result.affected = mysql_affected_rows(handle);
        g_array_append_val(results, result);
    }
    mysql_free_result(rows);
    return true;
}

bool mysql_connection_send(struct mysql_connection *connection, struct text sql, GArray *results,
                           struct arena *arena, struct error *error)
{
    if (!connection->handle)
        return fail_closed(connection, "the connection to MySQL is closed", error);
    int status = mysql_real_query(connection->handle, sql.data, sql.size) == 0 ? 0 : 1;
    while (status == 0)
        status = read_result(connection->handle, results, arena) ? mysql_next_result(connection->handle) : 1;
    return status < 0 || fail(connection, error);
}

static bool send_formatted(struct mysql_connection *connection, GArray *results, struct arena *arena,
                           struct error *error, const char *format, va_list arguments)
{
    g_autoptr(GString) sql = g_string_new(NULL);
    sql_append_list(sql, format, arguments);
    return mysql_connection_send(connection, sql_text(sql), results, arena, error);
}

bool mysql_connection_run(struct mysql_connection *connection, struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    bool succeeded = send_formatted(connection, NULL, NULL, error, format, arguments);
    va_end(arguments);
    return succeeded;
}

bool mysql_connection_query(struct mysql_connection *connection, struct mysql_result *result,
                            struct arena *arena, struct error *error, const char *format, ...)
{
    g_autoptr(GArray) results = g_array_new(false, false, sizeof(struct mysql_result));
    va_list arguments;
    va_start(arguments, format);
    bool succeeded = send_formatted(connection, results, arena, error, format, arguments);
    va_end(arguments);
    *result =
        succeeded ? g_array_index(results, struct mysql_result, results->len - 1) : (struct mysql_result){0};
    return succeeded;
}

bool mysql_connection_set_time_zone(struct mysql_connection *connection, int offset, struct error *error)
{
    g_autofree char *zone =
        g_strdup_printf("%c%02d:%02d", offset < 0 ? '-' : '+', ABS(offset) / 3600, ABS(offset) / 60 % 60);
    if (offset != connection->time_zone_offset &&
        !mysql_connection_run(connection, error, "SET time_zone = %t", zone))
        return false;
    connection->time_zone_offset = offset;
    return true;
}
