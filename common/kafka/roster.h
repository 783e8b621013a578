/* The members of a group, as Kafka lists them. Each carries its name and its start in its client id. */
#pragma once

#include "common/kafka/agreement.h"
#include "common/kafka/settings.h"

/* This process as a member. A static member has the same name after a restart. */
struct member roster_introduce(const struct kafka_settings *settings);
/* For g_free. */
char *roster_client_id(const struct kafka_settings *settings, const struct member *self);

/* The member that this client introduces. False if it is no member's. */
bool roster_identify(rd_kafka_t *client, struct member *self);

struct roster {
    const struct kafka_settings *settings;
    rd_kafka_t *client;
    const char *group_id;
    bool knows_coordinator;
    int32_t coordinator;
    bool is_refused; /* at the last listing, the account lacked the right */
};

/* Adds every member but `self`, which may be NULL, to an array of struct member. It blocks for a few seconds
 * at most. */
MUST_CHECK bool roster_list(struct roster *roster, const struct member *self, GArray *members,
                            struct error *error);
