/* How many messages the next flush takes. No I/O. */
#pragma once

#include "worker/config/write_behind_settings.h"

struct pace {
    const struct write_behind_settings *settings;
    size_t size;
    double messages_per_row; /* in the last flush */
};

void pace_init(struct pace *pace, const struct write_behind_settings *settings);
size_t pace_limit(const struct pace *pace);

void pace_note_flush(struct pace *pace, size_t messages, size_t rows, int64_t duration_ms);
/* A smaller transaction holds fewer locks and ends sooner, so it is likelier to get through. */
void pace_note_failure(struct pace *pace, size_t messages);

/* For max_rows_per_second: the time until which nothing more may be flushed, once these rows are charged. */
int64_t pace_charge(const struct pace *pace, int64_t paid_until_us, size_t rows, int64_t started_us);
