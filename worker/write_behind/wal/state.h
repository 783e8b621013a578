/* What the files of this folder share about an open WAL. */
#pragma once

#include "common/monitor.h"
#include "common/thread.h"
#include "worker/write_behind/wal/catalog.h"
#include "worker/write_behind/wal/verify.h"
#include "worker/write_behind/wal/wal.h"

struct wal {
    struct wal_options options;
    char *path;
    struct thread writer;
    int directory; /* the writer's, once it runs */

    struct monitor monitor; /* guards the rest, and wakes the writer */
    struct wal_catalog catalog;
    GByteArray *waiting; /* records that the writer has yet to take */
    int64_t waiting_since_ms;
    uint64_t appended;
    uint64_t *released; /* by reader */
    uint64_t damage_count;
    bool is_closing;
    bool is_failing;
    struct error failure;
};

/* These need the monitor. */
bool wal_wants_prompt_write(const struct wal *wal);
uint64_t wal_size_wanted(const struct wal *wal);

/* Logs and counts damage, once for each place. Needs the monitor. */
void wal_report_damage(struct wal *wal, struct wal_segment *segment, const struct wal_fault *fault);

/* The writer's thread; its argument is the WAL. */
void *wal_writer_run(void *object);
