#pragma once

#include "common/redis/client.h"
#include "worker/cli/command.h"

/* What the `dead-letters` commands share between the two halves. */

enum letter_action { LETTER_LIST, LETTER_RETRY, LETTER_DROP };

struct letter {
    const char *half; /* "write-behind" or "invalidate" */
    const char
        *id; /* 17 for a write, partition:offset in the dead-letter topic, or an entry's id in the stream */
    const char *source, *position;
    const char *table; /* "" if unknown */
    const char *reason;
    int64_t failed_ms;
    struct text key, message; /* the key's data is NULL if it has none */
    struct text summary;      /* if set, a person is shown this in place of the message */
    bool is_cut;
    bool moves_key; /* as in struct log_record */
};

/* A letter is chosen if it passes every filter that is set. */
struct letter_filter {
    GHashTable *ids;             /* of strings; or NULL */
    const char *source, *table;  /* patterns with *; or NULL */
    const char *reason;          /* a part of it, in any letter case; or NULL */
    int64_t since_ms, before_ms; /* or 0 and INT64_MAX */
    int64_t limit;               /* or 0 */
};

enum letter_fate { FATE_LISTED, FATE_RETRIED, FATE_DROPPED, FATE_FAILED, FATE_NEEDS_FORCE, FATE_COUNT };

struct letter_job {
    const struct configuration *configuration;
    enum letter_action action;
    struct letter_filter filter;
    bool is_dry_run, is_forced, takes_any_rules, prints_json;
    size_t batch_size;

    int64_t chosen;
    size_t fates[FATE_COUNT];
};

/* Whether the job has reached its limit, so that reading can stop. */
bool letter_job_is_full(const struct letter_job *job);
/* Whether the letter passes the filter; if so, it counts towards the limit. */
bool letter_job_choose(struct letter_job *job, const struct letter *letter);
/* Prints what became of a chosen letter, and counts it. */
void letter_job_report(struct letter_job *job, const struct letter *letter, enum letter_fate fate);

/* Each does the job for the letters in one place, up to the last that exists when it starts. */
MUST_CHECK bool write_letters_process(struct letter_job *job, struct error *error);
MUST_CHECK bool topic_letters_process(struct letter_job *job, struct error *error);
/* These two leave out the letters that may be another worker's. */
MUST_CHECK bool binlog_letters_process(struct letter_job *job, struct error *error);
MUST_CHECK bool binlog_letters_count(struct redis_client *redis, const struct configuration *configuration,
                                     size_t *count, struct error *error);
