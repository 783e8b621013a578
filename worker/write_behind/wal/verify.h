/* Reads and verifies every segment of a WAL directory, changing nothing. */
#pragma once

#include "common/error.h"
#include "worker/write_behind/wal/format.h"

/* Bytes of a segment that hold no sound record. */
struct wal_fault {
    uint64_t segment;
    uint64_t start;
    uint64_t end;
    bool is_torn_tail; /* an unfinished write at the end of the newest segment, as a crash leaves it */
    const struct wal_record *record; /* its header, when only the body is damaged; else NULL */
};

struct wal_visitor {
    void (*segment)(void *context, uint64_t number, uint64_t size);
    /* `end` is the offset after the record, in the latest segment announced. */
    void (*record)(void *context, const struct wal_record *record, uint64_t end);
    void (*fault)(void *context, const struct wal_fault *fault);
    void *context;
};

/* Fails if a segment can't be opened or is of a later format. Damage is no failure. */
MUST_CHECK bool wal_verify(const char *path, const struct wal_visitor *visitor, struct error *error);

/* For a person. The caller frees it with g_free. */
char *wal_fault_describe(const char *path, const struct wal_fault *fault);
