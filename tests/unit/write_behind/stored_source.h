/* A model of what MySQL holds of one source of writes: its checkpoint and history, and what became of each
 * message. A message is its own number, as an int. */
#pragma once

#include "worker/write_behind/apply/applier.h"
#include "worker/write_behind/history/history.h"

enum { MOST_MESSAGES = 600 };

struct stored_source {
    struct position checkpoint;
    struct history_head head;
    GArray *spans, *lists;
    struct outcome {
        uint8_t rows, letters, doubts;
        bool is_late;
    } outcomes[MOST_MESSAGES];
    int newest; /* of the messages applied in order */
};

void stored_source_init(struct stored_source *stored);
void stored_source_clear(struct stored_source *stored);
/* Both must have been initialised. */
void stored_source_copy(struct stored_source *to, const struct stored_source *from);

/* These do what history/rows.c does. */
void stored_source_load(const struct stored_source *stored, struct history *history);
void stored_source_fetch_lists(const struct stored_source *stored, uint64_t low, uint64_t high,
                               struct history *history);
void stored_source_store(struct stored_source *stored, struct history *history,
                         const struct position *checkpoint);

int write_record_number(const struct write_record *write);
/* Returns how the write breaks the promise, or NULL. */
const char *stored_source_apply(struct stored_source *stored, const struct write_record *write);
bool stored_source_has(const struct stored_source *stored, int number);
