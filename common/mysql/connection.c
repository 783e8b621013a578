#include "common/mysql/connection.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/config/reader.h"
#include "common/log.h"
#include "common/mysql/handle.h"
#include "common/mysql/tls.h"
#include "common/thread.h"

enum {
    LARGEST_PACKET = 1024 * 1024 * 1024,
    PROBE_INTERVAL_MS = 10000,
    SHORT_PROBE_INTERVAL_MS = 1000, /* no longer than the default second_delete_after */
    PROBE_TIMEOUT_MS = 2000,
    REFUSED_PROBE_INTERVAL_MS = 600000, /* many refused logins can lock an account */
};

enum {
    ERROR_WRONG_VALUE = 1231,
    ERROR_NO_SAVEPOINT = 1305,
    ERROR_SSL_CONNECTION = 2026,
    ERROR_SECURE_TRANSPORT_REQUIRED = 3159,
    ERROR_PROXYSQL_FIRST = 9000,
    ERROR_PROXYSQL_LOCKED_SESSION = 9005,
    ERROR_PROXYSQL_LOCKED_CONNECTION = 9006,
};

struct mysql_connection {
    const struct mysql_settings *settings;
    MYSQL *handle; /* NULL while closed */
    enum mysql_role role;
    struct mysql_server server;
    bool is_in_transaction, is_autocommitting;
    int64_t probe_ms;          /* when to see again where the address leads */
    int64_t probed_ms;         /* when it last began to; in the future if there is to be no early probe */
    int64_t refused_until_ms;  /* no probe tries the refused password before this */
    unsigned refused_password; /* its hash */
    enum mysql_failure failure;
    unsigned error_code;
    int time_zone_offset;
    unsigned long largest_packet;

    GMutex lock; /* guards the rest, which mysql_connection_interrupt uses */
    int socket;  /* our own descriptor, since the library closes its one whenever it likes; -1 while closed */
    bool interrupted;
};

static void *start_library(void *unused)
{
    if (mysql_library_init(0, NULL, NULL) != 0)
        g_error("the MySQL client library cannot start");
    mysql_tls_start();
    return unused;
}

struct mysql_connection *mysql_connection_new(const struct mysql_settings *settings)
{
    static GOnce library = G_ONCE_INIT;
    g_once(&library, start_library, NULL);
    struct mysql_connection *connection = g_new0(struct mysql_connection, 1);
    connection->settings = settings;
    connection->socket = -1;
    connection->largest_packet = LARGEST_PACKET;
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

static int64_t probe_interval_ms(const struct mysql_connection *connection)
{
    return connection->role == MYSQL_ROLE_PRIMARY_FOR_CACHE ? SHORT_PROBE_INTERVAL_MS : PROBE_INTERVAL_MS;
}

void mysql_connection_set_role(struct mysql_connection *connection, enum mysql_role role)
{
    bool is_new = role != connection->role;
    connection->role = role;
    if (is_new)
        connection->probe_ms =
            MIN(connection->probe_ms, clock_monotonic_ms() + probe_interval_ms(connection));
}

void mysql_connection_confirm_address(struct mysql_connection *connection, int64_t since_ms)
{
    if (connection->probed_ms < since_ms)
        connection->probe_ms = 0;
}

void mysql_connection_close(struct mysql_connection *connection)
{
    g_clear_pointer(&connection->handle, mysql_close);
    MUTEX_HOLD(&connection->lock);
    if (connection->socket >= 0)
        close(connection->socket);
    connection->socket = -1;
}

void mysql_connection_interrupt(struct mysql_connection *connection)
{
    MUTEX_HOLD(&connection->lock);
    connection->interrupted = true;
    if (connection->socket >= 0)
        shutdown(connection->socket, SHUT_RDWR);
}

bool mysql_connection_fail_closed(struct mysql_connection *connection, enum mysql_failure failure,
                                  const char *reason, struct error *error)
{
    connection->failure = failure;
    connection->error_code = 0;
    mysql_connection_close(connection);
    return error_set(error, "%s", reason);
}

static bool fail_read_only(struct mysql_connection *connection, struct error *error)
{
    return mysql_connection_fail_closed(connection, MYSQL_FAILURE_READ_ONLY,
                                        "the server is read-only, and mysql.url must lead to the primary",
                                        error);
}

bool mysql_connection_fail(struct mysql_connection *connection, struct error *error)
{
    unsigned code = connection->error_code = mysql_errno(connection->handle);
    connection->failure = mysql_failure_classify(code, mysql_sqlstate(connection->handle));
    error_write(error, "%s (MySQL error %u)", mysql_error(connection->handle), code);
    if (code == ERROR_SSL_CONNECTION || code == ERROR_SECURE_TRANSPORT_REQUIRED)
        error->code = ERROR_TLS;
    if (connection->server.is_behind_proxysql && connection->failure != MYSQL_FAILURE_ROW &&
        code / 1000 == ERROR_PROXYSQL_FIRST / 1000) {
        connection->failure = MYSQL_FAILURE_CONNECTION;
        if (code == ERROR_PROXYSQL_LOCKED_SESSION || code == ERROR_PROXYSQL_LOCKED_CONNECTION) {
            error_prepend(error,
                          "ProxySQL must send all of this account's statements to the writer hostgroup; "
                          "give the account a query rule that comes first");
            error->code = ERROR_PROXY;
        }
    }
    if (connection->failure == MYSQL_FAILURE_CONNECTION || connection->failure == MYSQL_FAILURE_READ_ONLY)
        mysql_connection_close(connection);
    return false;
}

/* One round trip, with the statements as they stand. */
static bool exchange(struct mysql_connection *connection, struct text sql, GArray *results,
                     struct arena *arena, struct error *error)
{
    MYSQL *handle = connection->handle;
    int status = mysql_real_query(handle, sql.data, sql.size) == 0 ? 0 : 1;
    while (status == 0)
        status = mysql_result_read(handle, results, arena) ? mysql_next_result(handle) : 1;
    return status < 0 || mysql_connection_fail(connection, error);
}

/* Keeps the last statement's result. */
static bool ask(struct mysql_connection *connection, const char *sql, struct mysql_result *result,
                struct arena *arena, struct error *error)
{
    g_autoptr(GArray) results = g_array_new(false, false, sizeof(struct mysql_result));
    if (!exchange(connection, text_from(sql), results, arena, error))
        return false;
    *result = g_array_index(results, struct mysql_result, results->len - 1);
    return true;
}

static unsigned whole_seconds(int64_t milliseconds)
{
    return (unsigned)((milliseconds + 999) / 1000);
}

static void choose_options(MYSQL *handle, const struct mysql_settings *settings, unsigned long largest_packet)
{
    unsigned connect_timeout = whole_seconds(settings->connect_timeout_ms);
    unsigned timeout = whole_seconds(settings->timeout_ms);
    unsigned protocol = MYSQL_PROTOCOL_TCP; /* or "localhost" would mean a socket file, whatever the port */
    unsigned server_may_read_files = 0;
    mysql_options(handle, MYSQL_OPT_CONNECT_TIMEOUT, &connect_timeout);
    mysql_options(handle, MYSQL_OPT_READ_TIMEOUT, &timeout);
    mysql_options(handle, MYSQL_OPT_WRITE_TIMEOUT, &timeout);
    mysql_options(handle, MYSQL_OPT_PROTOCOL, &protocol);
    mysql_options(handle, MYSQL_OPT_LOCAL_INFILE, &server_may_read_files);
    mysql_options(handle, MYSQL_OPT_MAX_ALLOWED_PACKET, &largest_packet);
    mysql_options(handle, MYSQL_SET_CHARSET_NAME, "utf8mb4");
    mysql_options4(handle, MYSQL_OPT_CONNECT_ATTR_ADD, "program_name", "cachewarden");
}

/* Returns false if the connection has been interrupted. */
static bool watch_socket(struct mysql_connection *connection)
{
    MUTEX_HOLD(&connection->lock);
    bool interrupted = connection->interrupted;
    if (connection->handle) {
#ifdef LIBMARIADB
        int socket = mysql_get_socket(connection->handle);
#else
        int socket = connection->handle->net.fd; /* MySQL's library has no call for it */
#endif
        connection->socket = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    }
    return !interrupted;
}

static bool log_in(struct mysql_connection *connection, struct error *error)
{
    const struct url *url = &connection->settings->url;
    connection->server.is_behind_proxysql = false;
    if (!watch_socket(connection))
        return mysql_connection_fail_closed(connection, MYSQL_FAILURE_CONNECTION, "interrupted", error);
    MYSQL *handle = connection->handle = mysql_init(NULL);
    if (!handle)
        return mysql_connection_fail_closed(connection, MYSQL_FAILURE_CONNECTION, "out of memory", error);
    choose_options(handle, connection->settings, connection->largest_packet);
    g_autofree char *password = config_current_password(url->password_file, url->password);
    mysql_tls_begin_login(handle, connection->settings);
    bool is_in = mysql_real_connect(handle, url->address.host, url->user, password ? password : "",
                                    *url->path ? url->path : NULL, (unsigned)url->address.port, NULL,
                                    CLIENT_MULTI_STATEMENTS | CLIENT_FOUND_ROWS);
    mysql_tls_end_login();
    if (!is_in)
        return mysql_connection_fail(connection, error);
    if (mysql_settings_tls_mode(connection->settings) >= MYSQL_TLS_REQUIRED &&
        !mysql_get_ssl_cipher(handle)) {
        mysql_connection_fail_closed(connection, MYSQL_FAILURE_CONNECTION, "the server does not offer TLS",
                                     error);
        error->code = ERROR_TLS;
        return false;
    }
    return watch_socket(connection) ||
           mysql_connection_fail_closed(connection, MYSQL_FAILURE_CONNECTION, "interrupted", error);
}

static bool identify_server(struct mysql_connection *connection, struct error *error)
{
    AUTO_ARENA(arena);
    struct mysql_result comment, variables;
    bool is_known = ask(connection, MYSQL_SQL_VERSION_COMMENT, &comment, &arena, error) &&
                    ask(connection, MYSQL_SQL_UNROUTED MYSQL_SQL_VARIABLES, &variables, &arena, error);
    if (is_known)
        connection->server = mysql_server_describe(&comment, &variables);
    return is_known;
}

static bool prepare_session(struct mysql_connection *connection, struct error *error)
{
    if (connection->role >= MYSQL_ROLE_PRIMARY && connection->server.is_read_only)
        return fail_read_only(connection, error);
    connection->probe_ms = clock_monotonic_ms() + probe_interval_ms(connection);
    connection->time_zone_offset = 0;
    connection->is_in_transaction = false;
    connection->is_autocommitting = true;
    g_autoptr(GString) sql = g_string_new(NULL);
    mysql_server_append_setup(sql, &connection->server, whole_seconds(connection->settings->timeout_ms) / 2);
    /* The setup binds a ProxySQL session to the writer. A rule that sends reads elsewhere shows at once. */
    return exchange(connection, sql_text(sql), NULL, NULL, error) &&
           (!connection->server.is_behind_proxysql ||
            exchange(connection, TEXT(MYSQL_SQL_UNROUTED "SELECT 1"), NULL, NULL, error));
}

bool mysql_connection_open(struct mysql_connection *connection, struct error *error)
{
    if (connection->handle)
        return true;
    connection->probed_ms = clock_monotonic_ms();
    if (log_in(connection, error) && identify_server(connection, error) && prepare_session(connection, error))
        return true;
    mysql_connection_close(connection);
    return error_prefix(error, "cannot connect to MySQL at %s", connection->settings->url.address.name);
}

bool mysql_connection_open_for_reading(struct mysql_connection *connection, int64_t lock_wait_seconds,
                                       struct error *error)
{
    if (connection->handle)
        return true;
    if (mysql_connection_open(connection, error) &&
        mysql_connection_run(
            connection, error,
            connection->server.is_mariadb
                ? "SET SESSION TRANSACTION READ ONLY; SET lock_wait_timeout = %d, max_statement_time = %de-3"
                : "SET SESSION TRANSACTION READ ONLY; SET lock_wait_timeout = %d, max_execution_time = %d",
            lock_wait_seconds, connection->settings->timeout_ms * 3 / 4))
        return true;
    mysql_connection_close(connection);
    return false;
}

struct mysql_connection *mysql_connection_start(const struct mysql_settings *settings, struct arena *arena,
                                                struct error *error)
{
    struct mysql_connection *connection =
        ARENA_ADOPT(arena, mysql_connection_new(settings), mysql_connection_free);
    return mysql_connection_open(connection, error) ? connection : NULL;
}

MYSQL *mysql_connection_handle(const struct mysql_connection *connection)
{
    return connection->handle;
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

static unsigned hash_password(const struct mysql_settings *settings)
{
    g_autofree char *password = config_current_password(settings->url.password_file, settings->url.password);
    return g_str_hash(password ? password : "");
}

/* A primary that was replaced may never be told so, and only a new connection shows where a DNS name, a
 * virtual address or a proxy leads now. While that can't be learnt, the server that answers is kept. */
static bool has_primary_moved(struct mysql_connection *connection)
{
    if (connection->server.is_cluster_member || clock_monotonic_ms() < connection->probe_ms)
        return false;
    int64_t began_ms = clock_monotonic_ms();
    unsigned password = hash_password(connection->settings);
    if (began_ms < connection->refused_until_ms && password == connection->refused_password) {
        connection->probed_ms = connection->probe_ms = began_ms + SHORT_PROBE_INTERVAL_MS;
        return false;
    }
    struct mysql_settings impatient = *connection->settings;
    impatient.connect_timeout_ms = impatient.timeout_ms = PROBE_TIMEOUT_MS;
    struct mysql_connection *probe = mysql_connection_new(&impatient);
    struct error error;
    bool is_answered = log_in(probe, &error) && identify_server(probe, &error);
    bool has_moved = is_answered && !probe->server.is_read_only &&
                     !mysql_server_is_same(&probe->server, &connection->server);
    bool is_refused = !is_answered && probe->failure == MYSQL_FAILURE_ACCESS;
    if (is_refused)
        log_warning("MySQL at %s refuses new logins, though open connections still work: %s",
                    impatient.url.address.name, error.message);
    connection->refused_until_ms = is_refused ? began_ms + REFUSED_PROBE_INTERVAL_MS : 0;
    connection->refused_password = password;
    int64_t pause_ms = is_refused ? SHORT_PROBE_INTERVAL_MS : PROBE_INTERVAL_MS;
    /* Counted from the end, or a slow login or name lookup would come before every request. */
    connection->probe_ms = clock_monotonic_ms() + (is_answered ? probe_interval_ms(connection) : pause_ms);
    connection->probed_ms = is_answered ? began_ms : connection->probe_ms;
    mysql_connection_free(probe);
    return has_moved;
}

/* The setting has a request of its own, because a proxy that missed it would put it back in the middle of a
 * transaction, which commits. ProxySQL may put it back even so, at the next request. */
static bool set_autocommit(struct mysql_connection *connection, bool is_on, struct error *error)
{
    if (is_on == connection->is_autocommitting)
        return true;
    if (!exchange(connection, is_on ? TEXT("SET autocommit=1") : TEXT("SET autocommit=0"), NULL, NULL, error))
        return false;
    connection->is_autocommitting = is_on;
    if (!connection->server.is_behind_proxysql)
        return true;
    AUTO_ARENA(arena);
    struct mysql_result setting;
    return ask(connection, MYSQL_SQL_UNROUTED "SELECT @@autocommit", &setting, &arena, error) &&
           (mysql_result_integer(&setting, 0, 0) == is_on ||
            mysql_connection_fail_closed(connection, MYSQL_FAILURE_CONNECTION,
                                         "ProxySQL changed the session's autocommit setting", error));
}

/* Before a request that is not part of an open transaction. */
static bool make_ready(struct mysql_connection *connection, bool begins, struct error *error)
{
    if (connection->role != MYSQL_ROLE_ANY && has_primary_moved(connection))
        return mysql_connection_fail_closed(connection, MYSQL_FAILURE_READ_ONLY,
                                            "its address now leads to another primary", error);
    /* Beginning a transaction would commit one that was left open. */
    return (!connection->is_in_transaction ||
            exchange(connection, TEXT(MYSQL_SQL_ROLLBACK), NULL, NULL, error)) &&
           set_autocommit(connection, !begins, error);
}

/* The checks of request.h fail with errors that are about something else. */
static bool explain_failure(struct mysql_connection *connection, const struct mysql_request *request,
                            struct error *error)
{
    if (connection->error_code == ERROR_WRONG_VALUE && request->checks_writable)
        return fail_read_only(connection, error);
    if (connection->error_code == ERROR_NO_SAVEPOINT && request->commits) {
        connection->failure = MYSQL_FAILURE_CONFLICT;
        return error_set(error, "the server rolled the transaction back, as Galera does after a conflict");
    }
    return false;
}

bool mysql_connection_send(struct mysql_connection *connection, struct text sql, GArray *results,
                           struct arena *arena, struct error *error)
{
    if (!connection->handle)
        return mysql_connection_fail_closed(connection, MYSQL_FAILURE_CONNECTION,
                                            "the connection to MySQL is closed", error);
    bool needs_primary =
        connection->role >= MYSQL_ROLE_PRIMARY ||
        (connection->role == MYSQL_ROLE_PRIMARY_PREFERRED && !connection->server.is_read_only);
    g_autoptr(GString) buffer = g_string_new(NULL);
    struct mysql_request request =
        mysql_request_plan(sql, &connection->server, connection->is_in_transaction, needs_primary, buffer);
    if ((request.begins || !connection->is_in_transaction) && !make_ready(connection, request.begins, error))
        return false;
    connection->is_in_transaction |= request.begins;

    unsigned first = results ? results->len : 0;
    bool succeeded = exchange(connection, request.sql, results, arena, error) &&
                     (!request.commits_apart || exchange(connection, TEXT("COMMIT"), NULL, NULL, error));
    if (results && request.has_prefix && results->len > first)
        g_array_remove_index(results, first);
    if (!succeeded)
        return explain_failure(connection, &request, error);
    if (results && request.has_suffix)
        g_array_set_size(results, results->len - 1);
    connection->is_in_transaction &= !request.commits && !request.rolls_back;
    return true;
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

void mysql_connection_limit_packets(struct mysql_connection *connection, size_t most_bytes)
{
    connection->largest_packet = most_bytes;
}
