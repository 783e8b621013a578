#include "worker/write_behind/flush/pace.h"

enum { FEW_MESSAGES = 256 }; /* too few to be why a flush is slow */
/* A flush holds its row locks until it ends, so it is kept to about a second. */
enum { FIRST_SIZE = 4096, GROW_BELOW_MS = 500, SHRINK_ABOVE_MS = 1500, SHORTEST_RATE_PERIOD_MS = 100 };

void pace_init(struct pace *pace, const struct write_behind_settings *settings)
{
    *pace = (struct pace){settings, FIRST_SIZE, 1};
}

size_t pace_limit(const struct pace *pace)
{
    const struct write_behind_settings *settings = pace->settings;
    double limit = (double)MIN(pace->size, (size_t)settings->flush_max_messages);
    if (settings->max_rows_per_second > 0) {
        int64_t period_ms = CLAMP(settings->flush_interval_ms, SHORTEST_RATE_PERIOD_MS, 1000);
        limit =
            MIN(limit, (double)(settings->max_rows_per_second * period_ms) / 1000 * pace->messages_per_row);
    }
    return (size_t)MAX(limit, 1);
}

void pace_note_flush(struct pace *pace, size_t messages, size_t rows, int64_t duration_ms)
{
    if (messages == 0)
        return;
    /* It rises gradually, or one well-merged flush would let a great many unmerged rows through at once. */
    pace->messages_per_row = CLAMP((double)messages / (double)MAX(rows, 1), 1, 2 * pace->messages_per_row);
    if (duration_ms < GROW_BELOW_MS || messages < FEW_MESSAGES)
        pace->size = MAX(pace->size, 2 * messages);
    else if (duration_ms > SHRINK_ABOVE_MS)
        pace->size = MAX(messages / 2, FEW_MESSAGES);
}

void pace_note_failure(struct pace *pace, size_t messages)
{
    pace->size = MAX(MIN(pace->size, MAX(messages, 2)) / 2, 1);
}

int64_t pace_charge(const struct pace *pace, int64_t paid_until_us, size_t rows, int64_t started_us)
{
    int64_t rate = pace->settings->max_rows_per_second;
    return rate == 0 ? 0 : MAX(paid_until_us, started_us) + (int64_t)rows * G_USEC_PER_SEC / rate;
}
