#include "common/kafka/audit.h"

#include <glib.h>

#include "common/background.h"
#include "common/clock.h"
#include "common/kafka/scan.h"
#include "common/problems.h"
#include "common/timer.h"

/* With many busy partitions, the rests grow with the rounds. */
enum { LONGEST_INTERVAL_MS = 10000, REST_PER_WORK = 4 };

struct audit {
    const struct kafka_settings *settings;
    const char *group_id;
    struct event_base *base;
    const struct audit_events *events;
    void *context;
    struct timer *start;
    bool is_requested;
    int64_t started_ms;
    struct background_job *job;
    atomic_bool is_cancelled;
    GArray *cases; /* the job's own while it runs */
};

static int64_t interval_ms(void)
{
    return MIN(problem_patience_ms() / 3, LONGEST_INTERVAL_MS);
}

static void clear_case(void *item)
{
    g_free(((struct audit_case *)item)->topic);
}

/* Retention and compaction leave the witness's place empty. Only another log has something else there, be it
 * an aborted message or a marker. Returns whether Kafka answered. */
static bool look_at_witness(struct kafka_scan *scan, struct audit_case *item)
{
    struct kafka_scan_item found;
    int64_t offset = log_position_last_offset(item->witness);
    kafka_scan_start(scan, item->topic, item->partition, offset);
    kafka_scan_next(scan, &found);
    bool is_other = found.kind == KAFKA_FETCHED_NOTHING ||
                    (found.kind == KAFKA_FETCHED_MESSAGE &&
                     kafka_message_position(found.message).fingerprint != item->witness.fingerprint);
    item->is_replaced = is_other && found.offset == offset;
    return found.kind != KAFKA_FETCHED_FAILURE;
}

/* Leaves the cases that were answered. */
static void look_at_witnesses(void *context)
{
    struct audit *audit = context;
    struct error error;
    struct kafka_scan *scan =
        kafka_scan_new(audit->settings, audit->group_id, KAFKA_SCAN_EVERYTHING, &audit->is_cancelled, &error);
    for (unsigned i = audit->cases->len; i-- > 0;) {
        struct audit_case *item = &g_array_index(audit->cases, struct audit_case, i);
        if (!scan || audit->is_cancelled || !look_at_witness(scan, item))
            g_array_remove_index_fast(audit->cases, i);
    }
    kafka_scan_free(scan);
}

static void end_round(void *context)
{
    struct audit *audit = context;
    audit->job = NULL;
    for (unsigned i = 0; i < audit->cases->len; i++)
        audit->events->answered(audit->context, &g_array_index(audit->cases, struct audit_case, i));
    g_array_set_size(audit->cases, 0);
    timer_fire_within(audit->start,
                      MAX(interval_ms(), (clock_monotonic_ms() - audit->started_ms) * REST_PER_WORK));
}

static void start_round(void *context)
{
    struct audit *audit = context;
    audit->is_requested = false;
    audit->events->gather(audit->context);
    if (audit->cases->len == 0)
        return;
    audit->is_requested = true;
    audit->started_ms = clock_monotonic_ms();
    audit->job = background_start(audit->base, look_at_witnesses, end_round, audit);
}

struct audit *audit_new(const struct kafka_settings *settings, const char *group_id, struct event_base *base,
                        const struct audit_events *events, void *context)
{
    struct audit *audit = g_new(struct audit, 1);
    *audit = (struct audit){.settings = settings,
                            .group_id = group_id,
                            .base = base,
                            .events = events,
                            .context = context,
                            .start = timer_new(base, start_round, audit),
                            .cases = g_array_new(false, false, sizeof(struct audit_case))};
    g_array_set_clear_func(audit->cases, clear_case);
    return audit;
}

void audit_free(struct audit *audit)
{
    audit->is_cancelled = true;
    background_join(audit->job);
    timer_free(audit->start);
    g_array_unref(audit->cases);
    g_free(audit);
}

void audit_request(struct audit *audit)
{
    if (!audit->is_requested)
        timer_fire_within(audit->start, interval_ms());
    audit->is_requested = true;
}

void audit_add(struct audit *audit, const char *topic, int32_t partition, struct log_position witness)
{
    const struct audit_case item = {g_strdup(topic), partition, witness, false};
    g_array_append_val(audit->cases, item);
}
