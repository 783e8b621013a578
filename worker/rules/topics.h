#pragma once

#include "worker/rules/settings.h"

/* What the settings say of each topic, remembered so that patterns are matched once. */

#define HEARTBEAT_TOPIC_PREFIX "__debezium-heartbeat."

enum topic_role {
    TOPIC_CHANGES,
    TOPIC_MESSAGES,
    TOPIC_BOTH,     /* each message's shape decides */
    TOPIC_UNLISTED, /* as TOPIC_BOTH, but only JSON is accepted */
};

struct topic {
    struct text name;
    enum topic_role role;
    const struct producer_settings *feed;
};

struct topics;

struct topics *topics_new(const struct rule_settings *settings);
void topics_free(struct topics *topics);

/* The result lasts until the next call. */
const struct topic *topics_find(struct topics *topics, struct text name);

/* What a partition has been seen to hold. Commits and marks store these bits. */
enum topic_content {
    TOPIC_HOLDS_NAMED_TABLE = 1, /* rows of the table that its name ends in */
    TOPIC_HOLDS_MORE = 2,        /* rows of another table, or anything that a rule acted on */
};

/* What a row of this table shows of the topic. */
enum topic_content topic_content_of_row(struct text name, struct text database, struct text table);

/* Whether it holds only tables without a rule. A name can mislead, so `contents` must bear it out. */
bool topics_is_of_other_table(struct topics *topics, struct text name, unsigned contents);
