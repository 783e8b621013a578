/* The WAL records of one flush, and which of their messages come next after the checkpoints. No I/O. */
#pragma once

#include "worker/write_behind/apply/applier.h"
#include "worker/write_behind/checkpoints.h"
#include "worker/write_behind/source.h"

struct plan_entry {
    struct source *source;
    size_t checkpoint; /* its index */
    struct wal_record record;
    uint64_t start, end; /* addresses */
    bool is_listed;      /* if it comes next, its messages go into the history */
    enum follow_verdict verdict;
    struct branch branch; /* after it */
    size_t first_write;   /* SIZE_MAX if the plan didn't reach it */
};

/* What judging a record may need besides the plan. */
struct plan_evidence {
    /* Adds to the source's history the lists between two major numbers. */
    bool (*fetch_lists)(void *context, struct source *source, uint64_t low, uint64_t high);
    enum wal_lead (*look_ahead)(void *context, const struct plan_entry *entry, const struct span *span,
                                enum look_depth depth);
    void *context;
    bool is_final;   /* no source will be read again */
    bool is_dry_run; /* no history is kept of what earlier flushes took */
};

struct flush_plan {
    GArray *entries;      /* struct plan_entry, in the WAL's order */
    GPtrArray *sources;   /* each once */
    GArray *checkpoints;  /* struct checkpoint, one for each of `sources` */
    size_t message_count; /* leaving out records whose place the checkpoint has passed */
    size_t size;

    /* Set by flush_plan_make. */
    GArray *writes;        /* struct write_record */
    size_t aside_count;    /* of those, the ones that don't come next after their checkpoint */
    size_t finished_count; /* of the entries; the next may be partly among the writes */

    /* Set by evidence that has to wait. The plan must then be rolled back. */
    const struct plan_entry *undecided;

    GHashTable *index_of_source;
    struct arena arena;
};

void flush_plan_init(struct flush_plan *plan);
void flush_plan_clear(struct flush_plan *plan);

/* Returns the source's index, adding it with its last known checkpoint if it is new. */
size_t flush_plan_add_source(struct flush_plan *plan, struct source *source);

/* Copies the record, with its body. */
void flush_plan_add(struct flush_plan *plan, struct source *source, const struct wal_record *record,
                    uint64_t start, uint64_t end, bool is_listed);

/* Given the checkpoints and histories, lists up to `limit` messages that MySQL lacks, and records them in
 * both. False if lists couldn't be fetched. */
MUST_CHECK bool flush_plan_make(struct flush_plan *plan, size_t limit, const struct plan_evidence *evidence);

/* Once it is known whether MySQL has what flush_plan_make recorded. */
void flush_plan_end(struct flush_plan *plan, bool was_committed);

const struct plan_entry *flush_plan_entry_of_first_write(const struct flush_plan *plan);

static inline struct plan_entry *flush_plan_entry_at(const struct flush_plan *plan, size_t index)
{
    return &g_array_index(plan->entries, struct plan_entry, index);
}

static inline struct checkpoint *flush_plan_checkpoints(const struct flush_plan *plan)
{
    return &g_array_index(plan->checkpoints, struct checkpoint, 0);
}

static inline const struct write_record *flush_plan_writes(const struct flush_plan *plan)
{
    return &g_array_index(plan->writes, struct write_record, 0);
}
