#include "worker/cli/diagnosis/connectivity.h"

#include "common/mysql/connection.h"
#include "common/redis/client.h"

/* A person is waiting, so the service's longer time-outs don't apply. */
enum { LONGEST_WAIT_MS = 6000 };

/* Without the server's name, which is shown beside it anyway. */
static void set_cause(struct connectivity *connectivity, const char *cause)
{
    g_autofree char *own_name = g_strdup_printf("%s at %s: ", connectivity->title, connectivity->address);
    size_t skipped = g_str_has_prefix(cause, own_name) ? strlen(own_name) : 0;
    connectivity->detail = arena_format(&connectivity->arena, "%s", cause + skipped);
}

static const char *advise_on_redis(const struct redis_settings *settings, const struct error *cause)
{
    if (cause->code == ERROR_PROXY)
        return "point redis.url at Redis itself; to spread keys over several servers, use Redis Cluster";
    if (g_regex_match_simple("WRONGPASS|NOAUTH|password", cause->message, G_REGEX_CASELESS,
                             0) /* Redis's words */)
        return "correct the user and password in redis.url or redis.password_file";
    if (cause->code == ERROR_TLS)
        return "set redis.tls.ca_file to the authority that signed the server's certificate, which must "
               "carry the host's name or redis.tls.server_name";
    if (strstr(cause->message, "NOPERM"))
        return "give the account that command";
    if (settings->sentinel)
        return "start the Sentinels and their primary, or correct redis.sentinel";
    return "start Redis, or correct redis.url: rediss:// is for a port with TLS, and redis:// for one "
           "without";
}

static bool ping_primaries(struct redis_client *client, struct connectivity *connectivity,
                           struct error *error)
{
    struct address *primaries;
    size_t count = redis_client_primaries(client, &primaries, &connectivity->arena, error);
    for (size_t i = 0; i < count; i++) {
        g_autoptr(redisReply) reply =
            redis_client_call_node(client, primaries[i], REDIS_COMMAND(TEXT("PING")), error);
        /* An account that may not PING has logged in all the same. */
        if (!reply && error->code != ERROR_FORBIDDEN)
            return false;
    }
    if (count > 0)
        connectivity->detail =
            count == 1 ? arena_format(&connectivity->arena, "the primary is %s", primaries[0].name)
                       : arena_format(&connectivity->arena, "a Cluster of %zu primaries", count);
    return count > 0;
}

static void try_redis(const struct redis_settings *settings, struct connectivity *connectivity)
{
    struct error error;
    struct redis_settings impatient = *settings;
    impatient.timeout_ms = MIN(settings->timeout_ms, LONGEST_WAIT_MS);
    g_autoptr(redis_client_t) client = redis_client_new(&impatient);
    connectivity->address =
        settings->sentinel ? settings->sentinel->addresses[0].name : settings->url.address.name;
    connectivity->is_up = ping_primaries(client, connectivity, &error);
    if (connectivity->is_up)
        return;
    set_cause(connectivity, error.message);
    connectivity->advice = advise_on_redis(settings, &error);
}

enum { DATABASE_DENIED = 1044 }; /* MySQL took the password */

static const char *advise_on_mysql(const struct mysql_connection *connection, enum error_code cause)
{
    enum mysql_failure failure = mysql_connection_failure(connection);
    if (mysql_connection_error_code(connection) == DATABASE_DENIED)
        return "check the database's name in mysql.url, and have an administrator run the output of "
               "`cachewarden setup-sql`";
    if (failure == MYSQL_FAILURE_ACCESS)
        return "correct the user and password in mysql.url or mysql.password_file; `cachewarden setup-sql` "
               "prints the grants";
    if (failure == MYSQL_FAILURE_MISSING)
        return "create the database, or correct its name in mysql.url";
    if (cause == ERROR_PROXY)
        return "in mysql_query_rules, send this username to the writer hostgroup with apply=1, ahead of the "
               "rules for reads; or point mysql.url at the primary itself";
    if (cause == ERROR_TLS)
        return "use mysqls:// only if the server offers TLS, and set mysql.tls.ca_file to the authority that "
               "signed its certificate, which must carry the host's name unless the authority is the ca.pem "
               "that MySQL generated, or mysql.tls.mode is verify_ca";
    return "start MySQL, or correct mysql.url and the firewall";
}

static void try_mysql(const struct mysql_settings *settings, struct connectivity *connectivity)
{
    struct error error;
    struct mysql_settings impatient = *settings;
    impatient.connect_timeout_ms = MIN(settings->connect_timeout_ms, LONGEST_WAIT_MS);
    impatient.timeout_ms = MIN(settings->timeout_ms, LONGEST_WAIT_MS);
    struct mysql_connection *connection = mysql_connection_new(&impatient);
    connectivity->address = settings->url.address.name;
    connectivity->is_up = mysql_connection_open(connection, &error);
    if (connectivity->is_up) {
        const struct mysql_server *server = mysql_connection_server(connection);
        connectivity->detail = arena_format(
            &connectivity->arena, "%s %lu.%lu.%lu%s%s%s", server->is_mariadb ? "MariaDB" : "MySQL",
            server->version / 10000, server->version / 100 % 100, server->version % 100,
            server->is_galera ? ", Galera" : "", server->is_behind_proxysql ? ", behind ProxySQL" : "",
            server->is_read_only ? ", read-only" : "");
    } else {
        set_cause(connectivity, error.message);
        connectivity->advice = advise_on_mysql(connection, error.code);
    }
    mysql_connection_free(connection);
}

static void *try_server(void *context)
{
    struct connectivity *server = context;
    if (strcmp(server->kind, "kafka") == 0)
        connectivity_try_kafka(server->configuration->kafka, server);
    else if (strcmp(server->kind, "redis") == 0)
        try_redis(server->configuration->redis, server);
    else
        try_mysql(server->configuration->mysql, server);
    return NULL;
}

const struct connectivity *connectivity_try_servers(const struct configuration *configuration,
                                                    struct arena *arena)
{
    static const char *const kinds[] = {"kafka", "redis", "mysql"};
    static const char *const titles[] = {"Kafka", "Redis", "MySQL"};
    const void *settings[] = {configuration->kafka, configuration->redis, configuration->mysql};
    struct connectivity *servers = ARENA_NEW(arena, struct connectivity, CONNECTIVITY_KINDS);
    for (enum connectivity_kind kind = 0; kind < CONNECTIVITY_KINDS; kind++) {
        if (!settings[kind])
            continue;
        servers[kind] =
            (struct connectivity){.kind = kinds[kind], .title = titles[kind], .configuration = configuration};
        ARENA_ADOPT(arena, &servers[kind].arena, arena_free);
        thread_start(&servers[kind].thread, kinds[kind], try_server, &servers[kind]);
    }
    for (enum connectivity_kind kind = 0; kind < CONNECTIVITY_KINDS; kind++)
        thread_join(&servers[kind].thread);
    return servers;
}
