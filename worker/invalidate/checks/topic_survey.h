#pragma once

#include "common/kafka/settings.h"
#include "worker/changes/change.h"
#include "worker/changes/table_types.h"
#include "worker/rules/settings.h"

/* What Kafka shows of the change feed: its topics, and what their latest messages hold. */

struct seen_table {
    const char *database, *name;
    struct table_types numbers; /* the columns that may hide ZEROFILL */
    int64_t server_id;          /* where its last change was made, or 0 */
};

struct surveyed_topic {
    const char *name;
    const char *spelling; /* see topic_survey_spell */
    bool is_read;         /* the worker takes changes from it; only such a topic has the rest */
    const struct producer_settings *feed;
    GArray *tables;      /* of struct seen_table: those whose rows it was seen to hold */
    bool has_other_news; /* it was seen to hold DDL, heartbeats or the like */
    const char *refusal; /* why a message could not be decoded; or NULL */
    const char *failure; /* why Kafka gave none; or NULL */
    unsigned formats;    /* a bit for each enum message_format */
};

struct topic_survey {
    struct surveyed_topic *topics; /* those that exist or are listed by name */
    size_t count;
    unsigned formats;
    bool has_untyped_rows;
};

/* Blocks for some seconds at most. Everything lives in the arena. `own_topic` is left out. */
MUST_CHECK bool topic_survey_take(struct topic_survey *survey, const struct kafka_settings *kafka,
                                  const char *group_id, const char *own_topic,
                                  const struct rule_settings *settings, struct arena *arena,
                                  struct error *error);

/* A name without the choices that producers make when they name topics: after a dot, in lower case, and with
 * an underscore for each character other than a letter, a digit, a dot or a wildcard. */
const char *topic_survey_spell(const char *name, struct arena *arena);

static inline bool topic_survey_has_only_format(const struct topic_survey *survey, enum message_format format)
{
    return survey->formats == 1U << format;
}
