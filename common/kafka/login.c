#include "common/kafka/login.h"

#include <glib.h>

#include "common/config/reader.h"
#include "common/kafka/token.h"
#include "common/thread.h"

enum { SASL_HANDSHAKE_REQUEST = 17, FIRST_VERSION_WITH_SOUND_SCRAM = 0x020601ff };

/* librdkafka takes no lock when its credentials are read back. */
static GMutex credentials_lock;

static bool property_starts_with(const rd_kafka_conf_t *conf, const char *name, const char *start)
{
    g_autofree char *value = kafka_read_property(conf, name);
    return g_str_has_prefix(value, start);
}

/* With NULL, the password stays. */
static void set_password(rd_kafka_t *client, const char *password)
{
    MUTEX_HOLD(&credentials_lock);
    g_autofree char *user = kafka_read_property(rd_kafka_conf(client), "sasl.username");
    g_autofree char *present = kafka_read_property(rd_kafka_conf(client), "sasl.password");
    if (g_strcmp0(password, present) != 0)
        rd_kafka_error_destroy(rd_kafka_sasl_set_credentials(client, user, password ? password : present));
}

void kafka_login_wake_brokers(rd_kafka_t *client)
{
    set_password(client, NULL);
}

/* Every login opens with a handshake, and uses the password only after the answer. */
static rd_kafka_resp_err_t on_request_sent(rd_kafka_t *client, int socket, const char *broker,
                                           int32_t broker_id, int16_t request, int16_t version,
                                           int32_t correlation_id, size_t size, void *context)
{
    (void)socket, (void)broker, (void)broker_id, (void)version, (void)correlation_id, (void)size;
    const struct kafka_settings *settings = context;
    if (request == SASL_HANDSHAKE_REQUEST) {
        g_autofree char *password = config_current_password(settings->password_file, NULL);
        if (password)
            set_password(client, password);
    }
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

static rd_kafka_resp_err_t watch_requests(rd_kafka_t *client, const rd_kafka_conf_t *conf, void *settings,
                                          char *reason, size_t reason_size) /* NOLINT: librdkafka's type */
{
    (void)conf, (void)reason, (void)reason_size;
    return rd_kafka_interceptor_add_on_request_sent(client, "password_file", on_request_sent, settings);
}

static bool hand_over(rd_kafka_t *client, const struct kafka_token *token, struct error *error)
{
    g_autofree char *pairs = kafka_read_property(rd_kafka_conf(client), "sasl.oauthbearer.extensions");
    g_auto(GStrv) extensions = g_strsplit_set(pairs, ",=", -1);
    return !rd_kafka_oauthbearer_set_token(client, token->value, token->expires_ms, "cachewarden",
                                           (const char **)extensions, g_strv_length(extensions),
                                           error->message, sizeof error->message) ||
           error_set(error, "the token of kafka.token_command cannot be used: %s", error->message);
}

static void refresh_token(rd_kafka_t *client, const char *command, void *unused)
{
    (void)unused;
    struct kafka_token token;
    struct error error;
    if (!kafka_token_get(command, &token, &error) || !hand_over(client, &token, &error)) {
        kafka_report_failed_login(error.message);
        rd_kafka_oauthbearer_set_token_failure(client, error.message);
    }
    g_free(token.value);
}

void kafka_login_configure(const struct kafka_settings *settings, rd_kafka_conf_t *conf)
{
    if (settings->password_file) {
        g_autofree char *password = config_current_password(settings->password_file, settings->password);
        rd_kafka_conf_set(conf, "sasl.password", password, NULL, 0);
        rd_kafka_conf_interceptor_add_on_new(conf, "password_file", watch_requests, (void *)settings);
    }
    if (settings->token_command) {
        rd_kafka_conf_set(conf, "sasl.mechanism", "OAUTHBEARER", NULL, 0);
        rd_kafka_conf_set(conf, "sasl.oauthbearer.config", settings->token_command, NULL, 0);
        rd_kafka_conf_set_oauthbearer_token_refresh_cb(conf, refresh_token);
        rd_kafka_conf_enable_sasl_queue(conf, true);
    }
}

void kafka_login_start(rd_kafka_t *client)
{
    /* OIDC has made this call itself. It is refused, harmlessly, for a login that needs no token. */
    if (!property_starts_with(rd_kafka_conf(client), "sasl.oauthbearer.method", "oidc"))
        rd_kafka_error_destroy(rd_kafka_sasl_background_callbacks_enable(client));
}

static bool is_set_to(const struct kafka_settings *settings, const char *name, const char *start)
{
    const char *value = kafka_property(settings, name);
    return value && g_ascii_strncasecmp(value, start, strlen(start)) == 0;
}

static bool has_oidc(void)
{
    g_autoptr(rd_kafka_conf_t) conf = rd_kafka_conf_new();
    return rd_kafka_conf_set(conf, "builtin.features", "oidc", NULL, 0) == RD_KAFKA_CONF_OK;
}

bool kafka_login_check(const struct kafka_settings *settings, struct error *error)
{
    const char *mechanism = kafka_property(settings, "sasl.mechanism");
    mechanism = mechanism ? mechanism : kafka_property(settings, "sasl.mechanisms");
    bool is_oauth = g_strcmp0(mechanism, "OAUTHBEARER") == 0;
    bool is_oidc = is_set_to(settings, "sasl.oauthbearer.method", "oidc");
    bool is_unsecured = kafka_property(settings, "enable.sasl.oauthbearer.unsecure.jwt");
    bool is_sasl = is_set_to(settings, "security.protocol", "sasl");
    if (g_strcmp0(mechanism, "AWS_MSK_IAM") == 0)
        return error_set(error,
                         "AWS_MSK_IAM is for Java clients only: for an IAM login, remove sasl.mechanism "
                         "and set token_command to a program that prints an MSK token");
    if (is_oidc && !has_oidc())
        return error_set(error,
                         "this librdkafka (%s) was built without OIDC: use cachewarden's image, or set "
                         "token_command to a program that fetches the token, in place of the "
                         "sasl.oauthbearer properties",
                         rd_kafka_version_str());
    if (!settings->token_command)
        return !is_sasl || !is_oauth || is_oidc || is_unsecured ||
               error_set(error, "OAUTHBEARER needs a token: set token_command, or sasl.oauthbearer.method "
                                "to oidc");
    if (!is_sasl)
        return error_set(error, "token_command needs security.protocol: SASL_SSL in properties");
    return ((!mechanism || is_oauth) && !is_oidc && !is_unsecured) ||
           error_set(error, "token_command logs in with OAUTHBEARER, but properties ask for another login");
}

bool kafka_login_was_refused(const char *message)
{
    return strstr(message, "SASL authentication error");
}

bool kafka_login_has_old_scram(const rd_kafka_conf_t *conf)
{
    return rd_kafka_version() < FIRST_VERSION_WITH_SOUND_SCRAM &&
           property_starts_with(conf, "sasl.mechanisms", "SCRAM");
}

const char *kafka_login_advise(const rd_kafka_conf_t *conf)
{
    if (kafka_login_has_old_scram(conf))
        return "this librdkafka is too old for SCRAM on Kafka 4: " KAFKA_SCRAM_ADVICE
               ". On an earlier Kafka, correct sasl.mechanism, sasl.username and the password";
    if (property_starts_with(conf, "sasl.mechanisms", "OAUTHBEARER"))
        return "get a token that the brokers accept: check its issuer, audience and rights, and this "
               "machine's clock";
    return "correct sasl.mechanism, sasl.username and the password";
}
