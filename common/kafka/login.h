#pragma once

#include "common/kafka/settings.h"

/* Keeps a client's SASL login current, on librdkafka's own threads, so that no caller has to poll for it. */

#define KAFKA_SCRAM_ADVICE \
    "use cachewarden's image or librdkafka 2.6.1 or later, or log in with PLAIN over TLS"

/* Whether the settings describe a login that can work with this librdkafka. */
MUST_CHECK bool kafka_login_check(const struct kafka_settings *settings, struct error *error);

/* For kafka_configure, and for kafka_open once the client exists. */
void kafka_login_configure(const struct kafka_settings *settings, rd_kafka_conf_t *conf);
void kafka_login_start(rd_kafka_t *client);

/* Sets the SASL credentials to what they are, which wakes every broker thread and does nothing else. */
void kafka_login_wake_brokers(rd_kafka_t *client);

/* Whether a message of librdkafka's says that a broker refused the login. */
bool kafka_login_was_refused(const char *message);
/* What to do about that, for a person. */
const char *kafka_login_advise(const rd_kafka_conf_t *conf);
/* Whether the login is SCRAM, in a form that Kafka 4 refuses. */
bool kafka_login_has_old_scram(const rd_kafka_conf_t *conf);
