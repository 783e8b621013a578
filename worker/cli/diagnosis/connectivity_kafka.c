#include <pthread.h>

#include "common/clock.h"
#include "common/kafka/login.h"
#include "common/kafka/query.h"
#include "common/kafka/token.h"
#include "worker/cli/diagnosis/connectivity.h"

enum { PATIENCE_MS = 6000, POLL_MS = 20 };

#define MISADVERTISED "it advertises a broker"
#define LISTENER_ADVICE "set that broker's advertised.listeners to an address that this machine can reach"

/* A failed request says only "transport failure". The cause is in librdkafka's log, on its own threads. */
struct login_attempt {
    pthread_mutex_t lock;
    struct error cause;
    bool is_over;
};

static void keep_cause(const rd_kafka_t *client, int level, const char *facility, const char *message)
{
    (void)level;
    struct login_attempt *attempt = rd_kafka_opaque(client);
    if (strcmp(facility, "FAIL") != 0)
        return;
    const char *after_thread_name = strstr(message, "]: ");
    pthread_mutex_lock(&attempt->lock);
    error_write(&attempt->cause, "%s", after_thread_name ? after_thread_name + strlen("]: ") : message);
    pthread_mutex_unlock(&attempt->lock);
}

static void notice_error(rd_kafka_t *client, int failure, const char *reason, void *context)
{
    (void)client;
    struct login_attempt *attempt = context;
    attempt->is_over |= failure == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN;
    if (failure != RD_KAFKA_RESP_ERR__AUTHENTICATION)
        return;
    /* Without a token no connection is tried, so none fails. */
    pthread_mutex_lock(&attempt->lock);
    error_write(&attempt->cause, "%s", reason);
    pthread_mutex_unlock(&attempt->lock);
}

static bool await_first_answer(rd_kafka_t *client, const struct login_attempt *attempt)
{
    for (int64_t end_ms = clock_monotonic_ms() + PATIENCE_MS;; rd_kafka_poll(client, POLL_MS)) {
        g_autofree char *cluster = kafka_cluster_id(client);
        if (cluster)
            return true;
        if (attempt->is_over || clock_monotonic_ms() >= end_ms)
            return false;
    }
}

static bool list_brokers(rd_kafka_t *client, struct string_list *brokers, struct arena *arena)
{
    const struct rd_kafka_metadata *metadata;
    if (rd_kafka_metadata(client, false, NULL, &metadata, KAFKA_QUERY_TIMEOUT_MS))
        return false;
    *brokers = (struct string_list){ARENA_NEW(arena, const char *, (size_t)metadata->broker_cnt),
                                    (size_t)metadata->broker_cnt};
    for (size_t i = 0; i < brokers->count; i++)
        brokers->items[i] = address_make(metadata->brokers[i].host, metadata->brokers[i].port, arena).name;
    rd_kafka_metadata_destroy(metadata);
    return true;
}

/* `advertised` may be NULL. */
static bool log_in(const struct kafka_settings *settings, const char *brokers, struct string_list *advertised,
                   struct arena *arena, struct error *error)
{
    struct login_attempt attempt = {.lock = PTHREAD_MUTEX_INITIALIZER, .cause = {"no answer"}};
    const char *const defaults[] = {"enable.sparse.connections", "false", NULL};
    struct kafka_settings own = *settings;
    own.brokers = brokers;
    rd_kafka_conf_t *conf = kafka_configure(&own, RD_KAFKA_CONSUMER, defaults);
    rd_kafka_conf_set_opaque(conf, &attempt);
    rd_kafka_conf_set_log_cb(conf, keep_cause);
    rd_kafka_conf_set_error_cb(conf, notice_error);
    g_autoptr(rd_kafka_t) client = kafka_open(RD_KAFKA_CONSUMER, conf, error);
    if (!client)
        return false;
    bool has_answered = await_first_answer(client, &attempt);
    bool is_up = has_answered && (!advertised || list_brokers(client, advertised, arena));
    pthread_mutex_lock(&attempt.lock);
    *error = attempt.cause;
    pthread_mutex_unlock(&attempt.lock);
    /* After its first answer, a recent librdkafka talks only to the addresses that it was given there. */
    if (has_answered && !is_up) {
        error_prepend(error, MISADVERTISED " that fails");
        error->code = ERROR_MISADVERTISED;
    }
    return is_up;
}

static void explain_failure(const rd_kafka_conf_t *conf, const struct error *cause,
                            struct connectivity *connectivity)
{
    static const char *const for_codes[] = {[ERROR_SHORTAGE] = "raise that limit",
                                            [ERROR_PROPERTY] = "correct that property",
                                            [ERROR_MISADVERTISED] = LISTENER_ADVICE};
    /* The symptoms are librdkafka's words. */
    static const struct {
        const char *symptom, *advice;
    } remedies[] = {
        {"Failed to acquire SASL OAUTHBEARER token",
         "correct the sasl.oauthbearer properties, or start the token endpoint"},
        {"certificate", "set ssl.ca.location in kafka.properties to the authority that signed the brokers' "
                        "certificates, which must carry the brokers' names"},
        {"Disconnected", "set security.protocol in kafka.properties to what this listener expects"},
        {"SSL", "set security.protocol in kafka.properties to what this listener expects"},
        {"SASL", "correct security.protocol and sasl.mechanism in kafka.properties"},
        {"", "start Kafka, or correct kafka.brokers and the firewall"},
    };
    size_t i = 0;
    while (!strstr(cause->message, remedies[i].symptom))
        i++;
    connectivity->detail = arena_format(&connectivity->arena, "%s", cause->message);
    connectivity->advice = kafka_login_was_refused(cause->message) ? kafka_login_advise(conf)
                           : cause->code < G_N_ELEMENTS(for_codes) && for_codes[cause->code]
                               ? for_codes[cause->code]
                               : remedies[i].advice;
}

/* One broker that is away is survivable; when none can be reached, the cluster advertises wrong addresses. */
static void try_advertised(const struct kafka_settings *settings, struct string_list brokers,
                           struct connectivity *connectivity)
{
    enum { MOST_FAILURES = 2 };
    size_t failures = 0;
    for (size_t i = 0; i < brokers.count && failures < MOST_FAILURES; i++) {
        struct error error;
        if (strcmp(brokers.items[i], settings->brokers) == 0 ||
            log_in(settings, brokers.items[i], NULL, &connectivity->arena, &error))
            continue;
        failures++;
        connectivity->caution = arena_format(&connectivity->arena, MISADVERTISED " at %s, which fails: %s",
                                             brokers.items[i], error.message);
        connectivity->advice = LISTENER_ADVICE;
    }
    connectivity->is_up = failures < CLAMP(brokers.count, 1, MOST_FAILURES);
    connectivity->detail =
        connectivity->is_up ? arena_format(&connectivity->arena, "%zu broker%s, librdkafka %s", brokers.count,
                                           brokers.count == 1 ? "" : "s", rd_kafka_version_str())
                            : connectivity->caution;
}

static bool has_token(const struct kafka_settings *settings, struct connectivity *connectivity)
{
    struct kafka_token token;
    struct error error;
    if (kafka_token_get(settings->token_command, &token, &error)) {
        g_free(token.value);
        return true;
    }
    connectivity->detail = arena_format(&connectivity->arena, "%s", error.message);
    connectivity->advice = "run the command yourself, as this user, to see what it says";
    return false;
}

void connectivity_try_kafka(const struct kafka_settings *settings, struct connectivity *connectivity)
{
    struct string_list advertised;
    struct error error;
    connectivity->address = settings->brokers;
    if (settings->token_command && !has_token(settings, connectivity))
        return;
    rd_kafka_conf_t *conf = kafka_configure(settings, RD_KAFKA_CONSUMER, NULL);
    if (log_in(settings, settings->brokers, &advertised, &connectivity->arena, &error))
        try_advertised(settings, advertised, connectivity);
    else
        explain_failure(conf, &error, connectivity);
    if (connectivity->is_up && !connectivity->caution && kafka_login_has_old_scram(conf)) {
        connectivity->caution = "this librdkafka is too old for SCRAM on Kafka 4";
        connectivity->advice = "before upgrading the brokers, " KAFKA_SCRAM_ADVICE;
    }
    rd_kafka_conf_destroy(conf);
}
