#pragma once

#include <glib.h>

#include "worker/database/table_feed.h"
#include "worker/invalidate/feed_watch/store.h"
#include "worker/invalidate/feed_watch/sweeps.h"

/* The tables and heartbeat topics that an instance watches, each with a record that it shares with the
 * others. */

enum subject_kind { SUBJECT_TABLE, SUBJECT_TOPIC };

struct subject {
    enum subject_kind kind;
    char *name;
    char *field; /* in the store */
    struct table_feed feed;
    struct heartbeat_timer heartbeat;
    struct feed_record stored; /* as of the last exchange */
    bool is_shared;            /* there has been an exchange */
    int64_t next_doubt_ms;     /* monotonic: when a topic may next be looked up */
    int64_t seen_ms;           /* monotonic: when a survey or an event last named it */
    bool is_reported;
    size_t database_size; /* of a table's name; 0 until a survey has found it */
    bool may_cascade;
    struct feed_sweep *sweep; /* NULL unless this instance is sweeping the table */
    int64_t sweep_started_ms; /* by MySQL's clock */
};

/* A table of struct subject, by `field`. */
GHashTable *subjects_new(void);

/* Tables match in any letter case. NULL if there is none. */
struct subject *subjects_find(GHashTable *subjects, enum subject_kind kind, const char *name);
/* The same, but adds it. NULL if there are too many. */
struct subject *subjects_get(GHashTable *subjects, enum subject_kind kind, const char *name);

/* Exchanges the records that have changed or await news, or else all of them. */
MUST_CHECK bool subjects_share(GHashTable *subjects, const struct feed_store *store, bool shares_all,
                               struct error *error);

/* Takes on the stored topics that `wants_topic` accepts, and removes the other unknown fields. An instance
 * that still needs one will write it again. */
MUST_CHECK bool subjects_reconcile(GHashTable *subjects, const struct feed_store *store,
                                   bool (*wants_topic)(void *context, const char *topic), void *context,
                                   struct error *error);
