#include "common/health.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/metrics.h"
#include "common/secret.h"
#include "common/thread.h"

METRIC(up_metric, METRIC_GAUGE, "server_up", "1 while this part of the worker can use the server, else 0.",
       "part", "kind", "address");

/* A short outage goes through several causes, none of which needs an operator. */
enum { LASTING_OUTAGE_MS = 5000 };

struct server {
    char *part;
    char *kind;
    char *address;
    char *last_error;
    bool up;
    int64_t since_ms;
    unsigned logged[8]; /* hashes of this outage's causes */
    size_t logged_count;
};

static GMutex lock;
static GList *servers;

static struct server *find(const char *part, const char *kind, const char *address)
{
    for (GList *link = servers; link; link = link->next) {
        struct server *server = link->data;
        if (!strcmp(server->address, address) && !strcmp(server->kind, kind) && !strcmp(server->part, part))
            return server;
    }
    return NULL;
}

/* An outage starts with a lost connection; what keeps it going, such as a refused login, shows later. */
static bool is_new_cause(struct server *server, const char *reason)
{
    unsigned hash = g_str_hash(reason);
    for (size_t i = 0; i < server->logged_count; i++) {
        if (server->logged[i] == hash)
            return false;
    }
    if (server->logged_count == G_N_ELEMENTS(server->logged))
        return false;
    server->logged[server->logged_count++] = hash;
    return true;
}

static void report(const char *part, const char *kind, const char *address, const char *reason)
{
    bool up = !reason;
    MUTEX_HOLD(&lock);
    struct server *server = find(part, kind, address);
    if (!server) {
        server = g_new(struct server, 1);
        *server = (struct server){
            .part = g_strdup(part), .kind = g_strdup(kind), .address = g_strdup(address), .up = !up};
        servers = g_list_append(servers, server);
    }
    if (reason) {
        g_free(server->last_error);
        server->last_error = secret_redact(reason);
    }
    bool has_lasted = clock_monotonic_ms() - server->since_ms >= LASTING_OUTAGE_MS;
    if (!up && (server->up || has_lasted) && is_new_cause(server, reason))
        log_warning("%s: %s at %s is %sdown: %s", part, kind, address, server->up ? "" : "still ", reason);
    if (server->up != up) {
        server->up = up;
        server->since_ms = clock_monotonic_ms();
        series_set(metric_series(&up_metric, part, kind, address), up);
        if (up) {
            log_info("%s: %s at %s is up", part, kind, address);
            server->logged_count = 0;
        }
    }
}

void health_report_up(const char *part, const char *kind, const char *address)
{
    report(part, kind, address, NULL);
}

void health_report_down(const char *part, const char *kind, const char *address, const char *reason)
{
    report(part, kind, address, reason);
}

void health_forget(const char *part, const char *kind, const char *address)
{
    MUTEX_HOLD(&lock);
    struct server *server = find(part, kind, address);
    if (server) {
        series_hide(metric_series(&up_metric, part, kind, address));
        servers = g_list_remove(servers, server);
        g_free(server->part);
        g_free(server->kind);
        g_free(server->address);
        g_free(server->last_error);
        g_free(server);
    }
}

bool health_find_down(const char *part, const char *kind, struct error *description)
{
    MUTEX_HOLD(&lock);
    for (GList *link = servers; link; link = link->next) {
        const struct server *server = link->data;
        if (!server->up && g_str_has_prefix(server->part, part) && !strcmp(server->kind, kind)) {
            error_write(description, "%s at %s is down: %s", kind, server->address, server->last_error);
            return true;
        }
    }
    return false;
}

cJSON *health_describe(void)
{
    cJSON *list = cJSON_CreateArray();
    MUTEX_HOLD(&lock);
    for (GList *link = servers; link; link = link->next) {
        const struct server *server = link->data;
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddItemToArray(list, entry);
        cJSON_AddStringToObject(entry, "part", server->part);
        cJSON_AddStringToObject(entry, "kind", server->kind);
        cJSON_AddStringToObject(entry, "address", server->address);
        cJSON_AddStringToObject(entry, "state", server->up ? "up" : "down");
        cJSON_AddNumberToObject(entry, "state_seconds",
                                (double)(clock_monotonic_ms() - server->since_ms) / 1000);
        if (server->last_error)
            cJSON_AddStringToObject(entry, "last_error", server->last_error);
    }
    return list;
}
