/* How far a set of rules has been applied to one server's binlog, as Redis and the state directory keep it.
 * No I/O. */
#pragma once

#include "worker/engine/pending/progress_log.h"
#include "worker/rules/settings.h"

enum { CHECKPOINT_MOST_RULES = 64 };

/* Who reads: instances that agree in this cover for each other. */
struct reader_identity {
    char id[17]; /* a hash of the server and of all the rules, in hex */
    uint64_t server;
    struct {
        uint32_t table, whole; /* hashes */
    } rules[CHECKPOINT_MOST_RULES];
    size_t rule_count;
};

/* Zeroed, there is none. */
struct binlog_checkpoint {
    struct reader_identity reader;
    int64_t saved_ms; /* by the wall clock; later than that of any checkpoint that it follows */
    struct resume_token done;
    int64_t done_time_ms; /* by the server's clock */
    struct progress_log log;
};

struct reader_identity reader_identity_of(uint64_t server, const struct rule_settings *rules);

/* The same for the same rules on any server. */
uint32_t reader_identity_hash_rules(const struct reader_identity *identity);

void binlog_checkpoint_format(const struct binlog_checkpoint *checkpoint, GString *out);
/* False for anything but a checkpoint of a known version. */
bool binlog_checkpoint_parse(const char *text, struct binlog_checkpoint *checkpoint);

/* A reader with no checkpoint of its own goes on from that of the one that it most likely replaces: its rules
 * were edited, or its server failed over. This ranks them, and is 0 for one that has no table in common with
 * it. One whose lease is held ranks below its like, since it may be another worker's. */
int64_t binlog_checkpoint_kinship(const struct reader_identity *heir, const struct reader_identity *other,
                                  bool is_leased);
