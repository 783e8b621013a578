/* Keeps an instance out of a group whose members use another store, and reports members that disagree. The
 * rules are in agreement.h. */
#pragma once

#include <event2/event.h>

#include "common/findings.h"
#include "common/kafka/roster.h"

enum { MEMBER_NOTE_KEPT_MS = 24 * 60 * 60 * 1000 };

/* Its functions are called off the loop, and may block. */
struct member_store {
    const char *name; /* such as "Redis" */
    /* Sets each member's `has_note` and `note`. */
    bool (*read)(void *context, const char *kafka_cluster_id, struct member *members, size_t count,
                 struct error *error);
    /* A new note takes the room of those older than MEMBER_NOTE_KEPT_MS. */
    bool (*write)(void *context, const struct member *self, bool is_new, struct error *error);
    void *context;
};

struct members_options {
    const char *part; /* for the log */
    struct roster roster;
    struct member self;
    struct member_store store;
    /* Called within seconds of the start, and whenever the answer changes. */
    void (*decided)(void *context, bool may_join);
    void *context;
};

struct members *members_new(struct event_base *base, const struct members_options *options);
/* Waits for a look that is under way. NULL is allowed. */
void members_free(struct members *members);

/* After each rebalance. */
void members_note_assignment(struct members *members);
/* `rules` is a fingerprint. */
void members_set_rules(struct members *members, uint64_t rules);

/* The latest spell in which the members had different rules. */
struct mixed_rules {
    int64_t since_ms, until_ms; /* by the wall clock; 0 if there has been none lately */
    bool are_alike;             /* now, as this instance has seen since it joined */
};

struct mixed_rules members_mixed_rules(const struct members *members);

/* Compares a configuration with the group's running members. It blocks, and changes nothing. It says nothing
 * of a server that can't be reached. */
void members_check(const struct kafka_settings *settings, const char *group_id,
                   const struct member_store *store, uint64_t rules, struct findings *findings);
