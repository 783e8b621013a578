#pragma once

#include <cJSON.h>

#include "worker/engine/pending/delete_op.h"

/* What each rule has achieved. Tallies go by name, so they outlast a reload. */
struct tallies {
    GTree *by_name;
    struct arena *arena;
};

/* They last as long as the arena. */
struct tallies tallies_make(struct arena *arena);

struct rule_tally *tallies_get(struct tallies *tallies, const char *rule_name);
/* An array with an object for each rule. */
cJSON *tallies_describe(const struct tallies *tallies);

/* What Redis said to one op. */
struct deletes {
    struct text key; /* one of them */
    size_t count;
    int64_t found;
    bool is_second;
};

struct rule_tally {
    const char *name;
    struct series *effects;
    struct series *left;
    struct series *sent[2];
    struct series *found[2];
    bool is_trusted; /* never finding a key is no cause for a warning, or no longer */
    void (*counted)(void *context, const struct deletes *deletes);
    void *context;
    /* For the keys of READING_FURTHER, which would make a sound rule seem to miss if they counted as sent. */
    struct rule_tally *further; /* NULL in that one itself */
};

/* A tally for some of a rule's keys, which then share no op with the others. It counts for the rule, and
 * also reports to `counted`. */
struct rule_tally *tally_new_part(const struct rule_tally *rule,
                                  void (*counted)(void *context, const struct deletes *deletes),
                                  void *context, struct arena *arena);
void tally_count_effect(struct rule_tally *tally);
/* Counts an op that Redis acknowledged, and warns once if the keys are never there. */
void tally_count_deletes(const struct delete_op *op, int64_t found);
/* Counts a prefix that is done as one delete of its template. The keys that it found have been counted. */
void tally_count_prefix(const struct delete_op *op);
/* Counts a key that a sweep left, because it may not be the rule's. */
void tally_count_left_key(struct rule_tally *tally);

/* Over all rules. */
double tally_total_effects(void);
double tally_total_found(void);
double tally_total_left_keys(void);
