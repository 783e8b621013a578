#include "common/kafka/settings.h"

#include <stdatomic.h>
#include <syslog.h>

#include "common/clock.h"
#include "common/config/reader.h"
#include "common/config/value.h"
#include "common/descriptors.h"
#include "common/kafka/login.h"
#include "common/kafka/token.h"
#include "common/log.h"
#include "common/metrics.h"
#include "common/secret.h"
#include "common/thread.h"

METRIC(failed_logins_metric, METRIC_COUNTER, "kafka_login_failures_total",
       "Logins that a Kafka broker refused, and failures to get a token for one.");

enum {
    WARNING_INTERVAL_MS = 30000,
    /* A client starts four threads, and one for each listed broker. The rest is for others that start now. */
    SPARE_THREADS = 8,
    DESCRIPTORS_PER_THREAD = 3,
};

static const struct {
    const char *name;
    const char *reason;
} refused_properties[] = {
    {"bootstrap.servers", "set kafka.brokers"},
    {"metadata.broker.list", "set kafka.brokers"},
    {"group.id", "set kafka.group"},
    {"enable.auto.commit", "an offset is committed only once its work is done"},
    {"auto.commit.enable", "an offset is committed only once its work is done"},
    {"enable.auto.offset.store", "an offset is committed only once its work is done"},
    {"auto.offset.reset", "it would skip lost messages in silence; set start_from"},
    {"isolation.level", "messages of aborted transactions must not take effect"},
    {"enable.partition.eof", "the worker decides when it needs to see a partition's end"},
    {"partition.assignment.strategy", "every instance must rebalance in the same way"},
    {"group.protocol", "every instance must rebalance in the same way"},
    {"acks", "a message counts as sent only once every in-sync replica has it"},
    {"request.required.acks", "a message counts as sent only once every in-sync replica has it"},
    {"enable.idempotence", "a resend must not repeat or reorder writes"},
    {"transactional.id", "the worker's producers use no transactions"},
    {"delivery.report.only.error", "the worker waits for every acknowledgement"},
    {"partitioner", "a row's writes must share a partition with those from Java producers"},
};

static bool check_property_name(const char *name, struct error *error)
{
    const char *bare = g_str_has_prefix(name, "topic.") ? name + strlen("topic.") : name;
    for (size_t i = 0; i < G_N_ELEMENTS(refused_properties); i++) {
        if (strcmp(bare, refused_properties[i].name) == 0)
            return error_set(error, "%s cannot be set: %s", name, refused_properties[i].reason);
    }
    return true;
}

static bool is_secret_property(const char *name)
{
    return strstr(name, "password") || strstr(name, "secret") || strstr(name, "key.pem") ||
           strstr(name, "passphrase") || strstr(name, "jaas") || strstr(name, "oauthbearer.config");
}

static bool check_properties(const struct string_map *properties, struct error *error)
{
    g_autoptr(rd_kafka_conf_t) trial = rd_kafka_conf_new();
    for (size_t i = 0; i < properties->count; i++) {
        if (is_secret_property(properties->names[i]))
            secret_register(properties->values[i]);
        if (rd_kafka_conf_set(trial, properties->names[i], properties->values[i], error->message,
                              sizeof error->message) != RD_KAFKA_CONF_OK)
            return error_set(error, "properties: %s", error->message);
    }
    return true;
}

static bool check_group(const char *group, struct error *error)
{
    return (kafka_is_legal_name(group) && strlen(group) <= 200) ||
           error_set(error, "a group is named with up to 200 letters, digits, dots, dashes and underscores, "
                            "because it is part of a topic's name");
}

bool kafka_parse_start(const char *text, int64_t *start, struct error *error)
{
    if (g_ascii_strcasecmp(text, "earliest") == 0)
        *start = KAFKA_START_EARLIEST;
    else if (g_ascii_strcasecmp(text, "latest") == 0)
        *start = KAFKA_START_LATEST;
    else if (!value_parse_time(text, clock_wall_ms(), start, error))
        return error_prefix(error, "start_from takes earliest, latest or a time");
    return true;
}

static bool finish(void *object, struct arena *arena, struct error *error)
{
    struct kafka_settings *settings = object;
    settings->brokers = "";
    for (size_t i = 0; i < settings->broker_list.count; i++)
        settings->brokers =
            arena_format(arena, "%s%s%s", settings->brokers, i ? "," : "", settings->broker_list.items[i]);
    if (!*settings->brokers)
        return error_set(error, "list at least one broker in brokers");
    if (settings->password_file) {
        settings->password = config_read_secret(settings->password_file, arena, error);
        if (!settings->password)
            return false;
    }
    return kafka_login_check(settings, error) && check_properties(&settings->properties, error);
}

/* For trouble that every client meets on every retry. */
static void warn_now_and_then(const char *message)
{
    static _Atomic int64_t next_ms;
    int64_t now_ms = clock_monotonic_ms(), due_ms = next_ms;
    if (now_ms >= due_ms && atomic_compare_exchange_strong(&next_ms, &due_ms, now_ms + WARNING_INTERVAL_MS))
        log_warning("Kafka: %s", message);
}

void kafka_report_failed_login(const char *message)
{
    series_add(metric_series(&failed_logins_metric), 1);
    warn_now_and_then(message);
}

/* librdkafka repeats itself on every retry. Most of what an operator needs reaches the log as a change of
 * state, but these can stall one connection while the others go on. */
static void forward_log(const rd_kafka_t *client, int level, const char *facility, const char *message)
{
    log_debug("librdkafka: %s: %s", facility, message);
    struct error trouble;
    if (strcmp(facility, "THREAD") == 0) {
        thread_explain_shortage(&trouble);
        warn_now_and_then(trouble.message);
    } else if (strcmp(facility, "OIDC") == 0 && level <= LOG_ERR) {
        error_write(&trouble, "OIDC gave no token: %s", message);
        kafka_report_failed_login(trouble.message);
    } else if (strcmp(facility, "FAIL") == 0 && kafka_login_was_refused(message)) {
        error_write(&trouble, "a broker refused the login: %s; %s", message,
                    kafka_login_advise(rd_kafka_conf((rd_kafka_t *)client)));
        kafka_report_failed_login(trouble.message);
    }
}

static void forward_error(rd_kafka_t *client, int failure, const char *reason, void *context)
{
    (void)client, (void)context;
    log_debug("librdkafka: %s: %s", rd_kafka_err2name(failure), reason);
}

static void set(rd_kafka_conf_t *conf, const char *name, const char *value)
{
    /* A default that this version of librdkafka doesn't know is one that it doesn't need. */
    rd_kafka_conf_set(conf, name, value, NULL, 0);
}

rd_kafka_conf_t *kafka_configure(const struct kafka_settings *settings, rd_kafka_type_t type,
                                 const char *const *defaults)
{
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set_log_cb(conf, forward_log);
    rd_kafka_conf_set_error_cb(conf, forward_error);
    set(conf, "bootstrap.servers", settings->brokers);
    set(conf, "client.id", KAFKA_CLIENT_ID);
    set(conf, "socket.nagle.disable", "true");
    set(conf, "socket.keepalive.enable", "true");
    set(conf, "reconnect.backoff.max.ms", "2000");
    if (type == RD_KAFKA_CONSUMER) {
        set(conf, "enable.auto.commit", "false");
        set(conf, "enable.auto.offset.store", "false");
        set(conf, "auto.offset.reset", "error");
        set(conf, "group.protocol", "classic");
    } else {
        set(conf, "acks", "all");
        set(conf, "partitioner", "murmur2_random");
    }
    for (; defaults && *defaults; defaults += 2)
        set(conf, defaults[0], defaults[1]);
    for (size_t i = 0; i < settings->properties.count; i++)
        set(conf, settings->properties.names[i], settings->properties.values[i]);
    kafka_login_configure(settings, conf);
    return conf;
}

/* rd_kafka_new aborts, or makes a client that never connects, when it can't start one of its threads. */
static bool has_room_for_client(const rd_kafka_conf_t *conf, struct error *error)
{
    char *brokers = kafka_read_property(conf, "bootstrap.servers");
    int threads = SPARE_THREADS + 1;
    for (const char *at = brokers; *at; at++)
        threads += *at == ',';
    g_free(brokers);
    return (descriptors_check_spare(threads * DESCRIPTORS_PER_THREAD, error) &&
            thread_check_spare((size_t)threads, error)) ||
           error_prefix(error, "cannot open a Kafka client");
}

rd_kafka_t *kafka_open(rd_kafka_type_t type, rd_kafka_conf_t *conf, struct error *error)
{
    static GMutex lock; /* so that two don't count the same room */
    rd_kafka_t *client = NULL;
    MUTEX_HOLD(&lock);
    if (has_room_for_client(conf, error)) {
        client = rd_kafka_new(type, conf, error->message, sizeof error->message);
        error->code = ERROR_PROPERTY;
        if (client)
            kafka_login_start(client);
        else
            error_prepend(error, "kafka.properties");
    }
    if (!client)
        rd_kafka_conf_destroy(conf);
    return client;
}

char *kafka_read_property(const rd_kafka_conf_t *conf, const char *name)
{
    size_t size = 0;
    rd_kafka_conf_get(conf, name, NULL, &size);
    char *value = g_malloc0(size + 1);
    rd_kafka_conf_get(conf, name, value, &size);
    return value;
}

const char *kafka_property(const struct kafka_settings *settings, const char *name)
{
    for (size_t i = 0; i < settings->properties.count; i++) {
        if (strcmp(settings->properties.names[i], name) == 0)
            return settings->properties.values[i];
    }
    return NULL;
}

static const struct setting settings[] = {
    {SETTING("brokers", SETTING_STRING_LIST, struct kafka_settings, broker_list), .required = true,
     .help = "Brokers to start from, as `host:port`: a list, or one string with commas."},
    {SETTING("group", SETTING_STRING, struct kafka_settings, group), .fallback = "cachewarden",
     .check = check_group,
     .help = "Instances with the same group share the work. Its consumers join `<group>.invalidate` and "
             "`<group>.write-behind`."},
    {SETTING("properties", SETTING_STRING_MAP, struct kafka_settings, properties),
     .check = check_property_name,
     .help =
         "Passed to librdkafka, for TLS, SASL and tuning. Those that would break a guarantee are refused."},
    {SETTING("password_file", SETTING_STRING, struct kafka_settings, password_file),
     .help = "A file that holds `sasl.password`. It is read at each login."},
    {SETTING("token_command", SETTING_STRING, struct kafka_settings, token_command),
     .check = kafka_token_check_command,
     .help = "A program, with its arguments, that prints a token for an OAUTHBEARER login, such as Amazon "
             "MSK's IAM login. It runs again before the token expires."},
    {0},
};

const struct setting_section kafka_section = {sizeof(struct kafka_settings), settings, finish};
