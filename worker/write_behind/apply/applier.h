#pragma once

#include "common/findings.h"
#include "common/mysql/connection.h"
#include "common/write/message.h"
#include "worker/config/apply_settings.h"

/* Turns write messages into rows and dead letters, with the result of running each as its own transaction, in
 * order. One applier serves one thread and one connection at a time. */
struct applier;

/* Borrowed for the length of a call. */
struct write_record {
    const char *source;   /* kafka:<topic>:<partition> or stream:<key> */
    struct text position; /* the offset or the stream id */
    int64_t timestamp_ms; /* when it was produced; 0 or less if unknown */
    struct text message;
    const char *refusal; /* if set, it becomes a dead letter with this reason */
    bool is_late;        /* later writes of its source have landed, so it is refused if it could undo one */
};

enum apply_status {
    APPLY_DONE,  /* every record is in the transaction, as rows, as a dead letter or skipped */
    APPLY_RETRY, /* roll back, and try again after a back-off; the connection may have been closed */
    APPLY_RACED, /* the same, but only because another flush has stored one of its ids or deleted its row */
    APPLY_HOLD,  /* roll back: one record needs an operator or waits for an ALTER, as the error says */
};

struct apply_result {
    enum apply_status status;
    /* With APPLY_HOLD, how many records precede the one that is held. Flush those by themselves, and offer
     * the rest again from time to time. A batch that would take too much memory is cut short in this way. */
    size_t applicable;
    bool waits_for_schema; /* with APPLY_HOLD: the hold ends by itself, after schema_wait at most */
    size_t rows;           /* with APPLY_DONE, how many rows were written, after merging */
};

/* Both settings must outlive the applier, or last until applier_configure replaces them. */
struct applier *applier_new(const struct apply_settings *settings, const struct mysql_settings *mysql);
void applier_free(struct applier *applier);
/* Takes reloaded settings, between transactions. */
void applier_configure(struct applier *applier, const struct apply_settings *settings);

/* Runs inside the caller's open transaction, once in each. Records of several sources may follow one another.
 * `now_ms` is the wall clock. It sets the session's time_zone, so the caller's SQL must not depend on that.
 * Larger batches merge better. */
MUST_CHECK struct apply_result applier_apply(struct applier *applier, struct mysql_connection *connection,
                                             const struct write_record *records, size_t count, int64_t now_ms,
                                             struct error *error);

/* Call once the last APPLY_DONE is known to be committed: counts it in the metrics and logs its dead letters.
 */
void applier_committed(struct applier *applier);

/* Validates the records against the catalog and counts them in the metrics. Changes and locks nothing, and
 * needs neither a transaction nor the worker's tables. */
MUST_CHECK bool applier_dry_run(struct applier *applier, struct mysql_connection *connection,
                                const struct write_record *records, size_t count, int64_t now_ms,
                                struct error *error);

/* Call about once a second, outside any transaction, while the connection is open. It does a bounded amount
 * of work when some is due: forgetting expired ids, apart from those that a write from `unread_ms` on may
 * repeat. */
MUST_CHECK bool applier_prune_ids(struct applier *applier, struct mysql_connection *connection,
                                  int64_t now_ms, int64_t unread_ms, struct error *error);

/* For `check`: the configured tables, their keys and engines, the worker's tables and the grants. */
void apply_check(const struct apply_settings *settings, struct mysql_connection *connection,
                 struct findings *findings);

/* For `status`. Gives 0 if the table doesn't exist yet. */
MUST_CHECK bool dead_letters_count(struct mysql_connection *connection, int64_t *count, struct error *error);

/* For `dead-letters retry`. */
enum retry_outcome { RETRY_LANDED, RETRY_REFUSED, RETRY_NEEDS_FORCE };

struct retry_result {
    enum retry_outcome outcome;
    const char *reason, *table; /* if it was refused; they last until the applier's next call */
};

/* As applier_apply, but waits for no ALTER and writes no dead letters: `results` gets one entry for each
 * record. Without `force`, it leaves out writes that could replace something newer. */
MUST_CHECK struct apply_result applier_retry(struct applier *applier, struct mysql_connection *connection,
                                             const struct write_record *records, size_t count, int64_t now_ms,
                                             bool force, struct retry_result *results, struct error *error);
