#pragma once

#include "common/log_position.h"
#include "common/mysql/settings.h"
#include "worker/changes/arrivals.h"
#include "worker/changes/change.h"
#include "worker/rules/keys.h"

/* Turns Kafka's messages and the binlog's records into effects. For one thread, which it never blocks. */
struct decoder;

struct decoder_message {
    unsigned *contents;          /* optional: of enum topic_content, for its partition; decoding adds to it */
    struct text topic;           /* empty if unknown */
    struct text key, value;      /* Kafka's; either may be {NULL, 0} */
    bool is_gap;                 /* it stands for messages that were lost, and has no content */
    struct text database, table; /* of a gap that is in one table's events, whatever their topic */
    int64_t now_ms;              /* monotonic */
    /* With a cursor, which starts zeroed, a call lists only a piece of the effects, and its result is about
     * that piece. Offer the message again while the cursor is unfinished. */
    struct effect_cursor *cursor;
    struct arrivals *arrivals;       /* if set, a change event is noted there */
    bool moves_key;                  /* as in struct log_record */
    bool *waits_for_others;          /* optional: false at first, and kept with the message while it waits */
    int64_t timestamp_ms;            /* Kafka's, or 0 */
    const struct log_record *record; /* optional: it is asked in place of `moves_key` */
};

static inline bool decoder_message_moves_key(const struct decoder_message *message)
{
    const struct log_record *record = message->record;
    return record && record->moves_key ? record->moves_key(record->origin) : message->moves_key;
}

enum decode_result {
    DECODE_DONE,
    /* Keep it as a dead letter, with the error. The effects that could be worked out are listed. */
    DECODE_FAULTY,
    /* Column types have yet to come from MySQL. Carry out the effects listed, which are the likely ones, and
     * offer the message again after the next wake: that call lists all of its effects. */
    DECODE_WAIT,
};

/* With `mysql`, a thread of the decoder's own reads the catalog, and calls `wake(context)` whenever a waiting
 * message may be able to go on. Without it, no message waits. The settings and the protected keys, which may
 * be NULL, must outlive the decoder. */
struct decoder *decoder_new(const struct rule_settings *settings, const struct protected_keys *protected_keys,
                            const struct mysql_settings *mysql, void (*wake)(void *context), void *context);
/* No wake comes after it returns. It may wait for an attempt to connect to MySQL. */
void decoder_free(struct decoder *decoder);

/* For when DDL may have gone unseen: an ALTER is no longer compared with the columns known so far. */
void decoder_distrust_columns(struct decoder *decoder);
/* The next gap is then swept with the types that MySQL has now, and not with those of the last rows. */
void decoder_forget_types(struct decoder *decoder);
/* See topics_is_of_other_table. */
bool decoder_is_of_other_table(struct decoder *decoder, struct text topic, unsigned contents);

/* Appends struct effect elements to `effects`, with their bytes in `arena`.  `error` is set for
 * DECODE_FAULTY, and for DECODE_WAIT says what is awaited. */
enum decode_result decoder_decode(struct decoder *decoder, const struct decoder_message *message,
                                  struct arena *arena, GArray *effects, struct message_facts *facts,
                                  struct error *error);
