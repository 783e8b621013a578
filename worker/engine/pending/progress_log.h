/* Where a partition's work stood at earlier times, ever more thinly into the past. No I/O.
 *
 * It says how far back to go without asking messages' timestamps, which producers choose: after a truncation,
 * and when Redis may have lost what was done since some time. */
#pragma once

#include <glib.h>

#include "worker/sources/source.h"

enum { PROGRESS_LOG_SIZE = 16, PROGRESS_LOG_MOST_MARKERS = 64 };

/* Zeroed, it is empty. */
struct progress_log {
    struct progress_entry {
        int64_t wall_ms;
        struct resume_token token;
    } entries[PROGRESS_LOG_SIZE + 1]; /* oldest first */
    size_t count;

    /* What the partition's next owner must know as well, since Redis may forget it. */
    bool owes_sweep;
    struct resume_token witness; /* the source has yet to confirm that it is the same log since then */
    int64_t mixed_rules_ms; /* the work since this time may have met old rules, and is to be redone; or 0 */
    int64_t rules_redone_ms, rules_redone_since_ms; /* when such a redo last ended, and its start; or 0 */
    int64_t swept_ms;  /* when a sweep last ended, or other work that no redo can repeat; or 0 */
    unsigned contents; /* of enum topic_content */
    struct marked_data {
        uint16_t marker;   /* a hash of its shard and number */
        uint32_t data_set; /* a hash of the name of the data that it was written to; 0 if unknown */
    } marked[PROGRESS_LOG_MOST_MARKERS];
    size_t marked_count;
    bool has_news; /* of those, since the last commit */

    bool has_swept; /* since the last progress_log_note, which gives it a time */
    bool is_redoing_rules;
};

/* Call it often. */
void progress_log_note(struct progress_log *log, const struct resume_token *done, int64_t wall_ms);

/* Sets an offset at or below all the work that was done since that time. False if the log doesn't reach back
 * that far: the offset is then only the oldest that it has, or INT64_MAX. */
bool progress_log_find(const struct progress_log *log, int64_t wall_ms, int64_t *offset);

/* Forgets the tokens from `offset` on, and returns the latest one left that can be checked, or NULL. */
const struct resume_token *progress_log_rewind(struct progress_log *log, int64_t offset);

void progress_log_note_owed_sweep(struct progress_log *log, bool owes_sweep);
/* An earlier time that is still owed stays. */
void progress_log_note_mixed_rules(struct progress_log *log, int64_t since_ms);
void progress_log_note_rules_redone(struct progress_log *log, int64_t wall_ms);

/* When the last sweep or redo for new rules ended. These delete below the offset that is done, so a mark has
 * this time as well. */
int64_t progress_log_repaired_ms(const struct progress_log *log);
/* Whether a copy of Redis that is marked with this time lacks a sweep. */
bool progress_log_has_later_sweep(const struct progress_log *log, int64_t repaired_ms);
/* The time since which it may lack the deletes of new rules, or INT64_MAX. */
int64_t progress_log_find_old_rules(const struct progress_log *log, int64_t repaired_ms);

/* Replaces what is noted of that marker, and of the one that it was before a reshard. */
void progress_log_note_marked(struct progress_log *log, struct marked_data marked, uint16_t former_marker);
bool progress_log_has_marker(const struct progress_log *log, uint16_t marker);
/* Whether that marker was written, and not to data that is known to be the same. */
bool progress_log_was_marked_elsewhere(const struct progress_log *log, struct marked_data present);

/* A commit's metadata: the token that is committed, and a few of the entries. */
void progress_log_format(const struct progress_log *log, const struct resume_token *done, int64_t wall_ms,
                         GString *metadata);
/* Returns the committed token, which is the bare offset if the metadata doesn't name it. */
struct resume_token progress_log_parse(struct progress_log *log, int64_t offset, const char *metadata);
/* Release 0.1 stored the newest timestamp that it had read instead: a log that starts with a newer message is
 * another. Returns that, or 0. */
int64_t progress_log_parse_newest_ms(const char *metadata);
