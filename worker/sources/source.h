#pragma once

#include <glib.h>

#include "common/error.h"
#include "common/log_position.h"
#include "common/redis/slot.h"

/* What passes between the engine and the source that feeds it. All of it happens on the engine's loop. */

enum source_kind { SOURCE_OF_KAFKA, SOURCE_OF_BINLOG, SOURCE_KINDS };

static inline enum source_kind source_kind_of(const char *topic)
{
    return log_is_binlog(text_from(topic)) ? SOURCE_OF_BINLOG : SOURCE_OF_KAFKA;
}

/* All that the engine knows of how the sources differ. */
struct source_traits {
    bool has_byte_offsets; /* so a reading can start only where one has been, and messages share offsets */
    bool delivers_prepared_xa;                 /* the rows of an XA transaction may come before its commit */
    const char *why_letters_wait, *why_unread; /* causes of overdue work */
};

extern const struct source_traits source_traits[SOURCE_KINDS];

/* "shop.changes partition 3 offset 7" or "the binlog at 2:157", for messages. A negative offset is left out.
 */
struct place_words {
    char text[PARTITION_NAME_SIZE + 48];
};

struct place_words place_in_words(const char *topic, int32_t partition, int64_t offset);

/* Where one of a source's partitions can be taken up again. Others order tokens by their offsets, and store
 * the rest unread. Only the source can tell from it whether the partition is still the log that was read. */
struct resume_token {
    int64_t offset;
    char proof[32]; /* one word that starts with a dot; empty if there is nothing to check */
};

/* As one word. */
struct resume_text {
    char text[52];
};

struct resume_text resume_token_format(const struct resume_token *token);
/* Reads the start of `text`. An offset alone is a token too. */
bool resume_token_parse(const char *text, struct resume_token *token);

#define REDO_NO_OFFSET INT64_MAX
#define REDO_NO_TIME INT64_MAX

struct redo_request {
    const char *topic;
    int32_t partition;
    /* It starts at the earlier of these two, and not below `floor`. */
    int64_t from;     /* or REDO_NO_OFFSET */
    int64_t since_ms; /* or REDO_NO_TIME */
    int64_t floor;
    /* Optional: a stored token. If the log is another by now, it starts no later than the next offset. */
    struct resume_token mark;
    int64_t from_if_rewritten;
    int64_t until;         /* REDO_NO_OFFSET for the present end */
    const char *suspicion; /* if set, why there is a gap: a known one, or else all before the stretch */
    bool has_known_gap;    /* the stretch has a gap that was reported, and must be swept once more */
    const struct slot_set *slots; /* only keys in these; NULL for all. It is copied */
    /* Once every delete is done, and never before redo_start returns. `offsets` is how many messages the
     * stretch had. */
    void (*done)(void *context, int64_t offsets);
    void *context;
};

struct dead_letter {
    struct pending_range *range;
    int64_t offset;
    const char *reason;
    const char *effect; /* "delete" or "delete-field" when `value` is a Redis key; NULL for a message */
    struct text key;
    struct text value;
    bool moves_key; /* as in struct log_record */
};

/* What the engine's pieces ask of whichever source a topic belongs to. */
struct change_source {
    /* Delivers a stretch again, beside the live messages. */
    struct redo_job *(*start_redo)(void *context, const struct redo_request *request);
    /* After either, `done` is not called and the job may not be used. A disowned job is still carried out. */
    void (*cancel_redo)(struct redo_job *job);
    void (*disown_redo)(struct redo_job *job);
    /* Copies the letter, and holds its range until it is stored. */
    void (*keep_letter)(void *context, const struct dead_letter *letter);
    void *context;
};

/* A reader of all the partitions of some topics, which shares them with nobody and commits nothing. It stops
 * delivering at its first gap. */
struct follower_events {
    /* Returns false, with the reason, for a message that is to count as a gap. */
    bool (*record)(void *context, const char *topic, const struct log_record *record, struct error *gap);
    void (*round_done)(void *context);
    void *context;
};

struct source_follower {
    /* From what `save` wrote, or with NULL from the ends, which blocks. */
    bool (*start)(struct source_follower *follower, const char *tokens, struct error *error);
    void (*stop)(struct source_follower *follower);
    /* Appends a resume token for each partition. */
    void (*save)(const struct source_follower *follower, GString *tokens);
    /* Looks up where each partition ends now, and takes on any new ones. It blocks. */
    bool (*find_ends)(struct source_follower *follower, struct error *error);
    bool (*has_reached_ends)(const struct source_follower *follower);
    void (*free)(struct source_follower *follower);

    bool has_gap; /* until the next stop */
    struct error gap;
};
