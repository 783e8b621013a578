#include "common/kafka/audit.h"

#include <glib.h>

#include "common/clock.h"
#include "common/kafka/scan_runner.h"
#include "common/problems.h"
#include "common/timer.h"

/* With many busy partitions, the rests grow with the rounds. */
enum { LONGEST_INTERVAL_MS = 10000, REST_PER_WORK = 4 };

struct audit {
    const struct audit_events *events;
    void *context;
    struct timer *start;
    bool is_requested;
    struct scan_runner *runner;

    /* The round's own while it runs. */
    GArray *cases;
    unsigned first, answered; /* it goes through the cases from there, and around */
    int64_t work_ms;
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

static struct audit_case *case_at(const struct audit *audit, unsigned turn)
{
    return &g_array_index(audit->cases, struct audit_case, (audit->first + turn) % audit->cases->len);
}

/* A case that gets no answer takes seconds, and so might all the others. */
static bool look_at_witnesses(void *context, struct kafka_scan *scan)
{
    struct audit *audit = context;
    for (int64_t began_ms = clock_monotonic_ms(); audit->answered < audit->cases->len; audit->answered++) {
        if (!look_at_witness(scan, case_at(audit, audit->answered)))
            return false;
        audit->work_ms = clock_monotonic_ms() - began_ms;
    }
    return true;
}

static void end_round(void *context)
{
    struct audit *audit = context;
    for (unsigned i = 0; i < audit->answered; i++)
        audit->events->answered(audit->context, case_at(audit, i));
    /* So that a case which never gets an answer keeps no other from its turn. */
    audit->first = (audit->first + audit->answered + 1) % audit->cases->len;
    g_array_set_size(audit->cases, 0);
    timer_fire_within(audit->start, MAX(interval_ms(), audit->work_ms * REST_PER_WORK));
}

static int compare_cases(const void *left_case, const void *right_case)
{
    const struct audit_case *left = left_case, *right = right_case;
    int order = strcmp(left->topic, right->topic);
    return order != 0 ? order : left->partition - right->partition;
}

static void start_round(void *context)
{
    struct audit *audit = context;
    audit->is_requested = false;
    audit->events->gather(audit->context);
    if (audit->cases->len == 0)
        return;
    audit->is_requested = true;
    g_array_sort(audit->cases, compare_cases); /* each move to another topic asks for the leaders of all */
    audit->answered = 0;
    audit->work_ms = 0;
    scan_runner_start(audit->runner);
}

struct audit *audit_new(const struct kafka_settings *settings, const char *group_id, struct event_base *base,
                        const struct audit_events *events, void *context)
{
    struct audit *audit = g_new(struct audit, 1);
    *audit = (struct audit){
        .events = events,
        .context = context,
        .start = timer_new(base, start_round, audit),
        .runner = scan_runner_new(settings, group_id, base, look_at_witnesses, end_round, audit),
        .cases = g_array_new(false, false, sizeof(struct audit_case))};
    g_array_set_clear_func(audit->cases, clear_case);
    return audit;
}

void audit_free(struct audit *audit)
{
    scan_runner_free(audit->runner);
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
