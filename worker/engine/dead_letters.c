#include "worker/engine/dead_letters.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/metrics.h"
#include "common/secret.h"

METRIC(letters_metric, METRIC_COUNTER, "invalidate_dead_letters_total",
       "Messages that could not be read, and keys that Redis refused.");

enum { LOG_INTERVAL_MS = 10000, STORE_OVERHEAD = 512 };

void dead_letters_discard(struct dead_letters *letters, struct kept_letter *kept)
{
    letters->pending--;
    letters->bytes_of_keys -= kept->letter.effect ? kept->charged : 0;
    pending_range_release(kept->letter.range);
    budget_give_back(letters->budget, kept->charged);
    arena_free(&kept->arena);
    g_free(kept);
}

void dead_letters_retry(struct dead_letters *letters, struct kept_letter *kept, const char *reason)
{
    if (!letters->is_failing)
        log_error("invalidate: cannot write to %s, so commits are held back: %s", letters->place, reason);
    letters->is_failing = true;
    g_queue_push_tail(&letters->unsent, kept);
    timer_fire_within(letters->send, DEAD_LETTER_RETRY_MS);
}

static struct text keep(struct kept_letter *kept, struct text text)
{
    return text.data ? arena_copy(&kept->arena, text) : text;
}

static void report(struct dead_letters *letters, const struct dead_letter *letter)
{
    series_add(metric_series(&letters_metric), 1);
    if (clock_monotonic_ms() < letters->quiet_until_ms)
        return;
    letters->quiet_until_ms = clock_monotonic_ms() + LOG_INTERVAL_MS;
    const struct offset_tracker *tracker = letter->range->tracker;
    log_warning("invalidate: dead letter from %s: %s",
                place_in_words(tracker->topic, tracker->partition, letter->offset).text, letter->reason);
}

void dead_letters_keep(struct dead_letters *letters, const struct dead_letter *letter)
{
    error_write(&letters->last_reason, "%s", letter->reason);
    /* A faulty message got its letter when it was first read, but a key may be refused only now. A replay
     * reports those itself. */
    if (letter->range->tracker->is_redo && (!letter->effect || letters->is_replay)) {
        letters->repeated++;
        return;
    }
    report(letters, letter);
    if (letters->is_dry_run)
        return;
    struct kept_letter *kept = g_new(struct kept_letter, 1);
    *kept = (struct kept_letter){.letter = *letter, .original_size = letter->value.size};
    g_autofree char *reason = secret_redact(letter->reason);
    kept->letter.reason = keep(kept, text_from(reason)).data;
    kept->letter.key = keep(kept, letter->key);
    kept->letter.value = keep(kept, letter->value);
    kept->charged = 2 * kept->arena.reserved + STORE_OVERHEAD;
    letters->budget->used += kept->charged;
    letters->bytes_of_keys += letter->effect ? kept->charged : 0;
    letters->pending++;
    pending_range_hold(letter->range);
    g_queue_push_tail(&letters->unsent, kept);
    timer_fire_within(letters->send, letters->is_failing ? DEAD_LETTER_RETRY_MS : 0);
}

double dead_letters_total(void)
{
    return metric_total(&letters_metric);
}

void dead_letters_clear(struct dead_letters *letters)
{
    for (struct kept_letter *kept; (kept = g_queue_pop_head(&letters->unsent));)
        dead_letters_discard(letters, kept);
    timer_free(letters->send);
}
