#include "common/kafka/hole_watch.h"

#include "common/clock.h"
#include "common/kafka/query.h"
#include "common/kafka/scan_runner.h"

enum { TRIES = 3, OFFSETS_AT_ONCE = 10000, RETRY_MS = 1000 };

struct question {
    struct watched_partition *asker; /* NULL once forgotten; only for the loop's thread */
    char *topic;
    int32_t partition;
    int64_t next, until;
    bool is_answered;
    enum compaction compaction;
};

struct hole_watch {
    void (*settled)(void *context, void *subject, const struct holes *removed);
    void *context;
    GPtrArray *waiting; /* the partitions in doubt that are not in the round */
    GArray *round;      /* of struct question */
    struct timer *next_round;
    struct scan_runner *runner;
};

/* A marker is missed if the next batch arrives at the very moment that it is passed, hence the further
 * tries. */
bool hole_inspect(struct kafka_scan *scan, const char *topic, int32_t partition, int64_t *next, int64_t until,
                  int64_t deadline_ms, struct kafka_scan_item *last)
{
    for (int tries = 0; *next < until && tries < TRIES; tries++) {
        kafka_scan_start(scan, topic, partition, *next);
        bool is_occupied = true;
        while (is_occupied && (*next < until || clock_monotonic_ms() < deadline_ms)) {
            kafka_scan_next(scan, last);
            if (kafka_scan_has_failed(last) && *next < until)
                return false;
            is_occupied = (last->kind == KAFKA_FETCHED_MESSAGE || last->kind == KAFKA_FETCHED_NOTHING) &&
                          last->offset == *next;
            *next += is_occupied;
            tries = is_occupied ? 0 : tries;
        }
    }
    return true;
}

static struct question *question_at(const struct hole_watch *watch, unsigned index)
{
    return &g_array_index(watch->round, struct question, index);
}

static bool answer_round(void *context, struct kafka_scan *scan)
{
    struct hole_watch *watch = context;
    struct kafka_scan_item item;
    bool are_all_answered = true;
    for (unsigned i = 0; i < watch->round->len && !kafka_scan_is_cancelled(scan); i++) {
        struct question *question = question_at(watch, i);
        question->compaction = kafka_query_compaction(kafka_scan_fetcher(scan)->client, question->topic);
        /* One offset is still looked at, since the topic may have been compacted until lately. */
        if (question->compaction == COMPACTION_OFF)
            question->until = question->next + 1;
        question->is_answered = hole_inspect(scan, question->topic, question->partition, &question->next,
                                             question->until, 0, &item);
        /* Asking again would not help there, so the offset counts as removed. */
        if (!question->is_answered)
            question->is_answered = item.kind == KAFKA_FETCHED_UNREADABLE ||
                                    kafka_scan_is_gone(scan, question->topic, question->partition);
        are_all_answered &= question->is_answered;
    }
    return are_all_answered;
}

static void take_answer(struct hole_watch *watch, const struct question *question)
{
    struct watched_partition *partition = question->asker;
    struct holes *holes = &partition->holes;
    if (question->is_answered && question->next < question->until) {
        struct holes removed = *holes;
        removed.from = question->next;
        holes_excuse(holes, 0);
        watch->settled(watch->context, partition->subject, &removed);
        return;
    }
    if (question->is_answered) {
        holes_confirm(holes, question->next);
        if (question->compaction == COMPACTION_OFF)
            holes_excuse(holes, holes->ends[0].offset);
    }
    if (holes_are_in_doubt(holes)) {
        g_ptr_array_add(watch->waiting, partition);
        timer_fire_within(watch->next_round, question->is_answered ? 0 : RETRY_MS);
    } else {
        watch->settled(watch->context, partition->subject, NULL);
    }
}

static void end_round(void *context)
{
    struct hole_watch *watch = context;
    if (watch->waiting->len > 0)
        timer_fire_within(watch->next_round, 0);
    for (unsigned i = 0; i < watch->round->len; i++) {
        if (question_at(watch, i)->asker)
            take_answer(watch, question_at(watch, i));
    }
    g_array_set_size(watch->round, 0);
}

static void start_round(void *context)
{
    struct hole_watch *watch = context;
    if (watch->round->len > 0 || watch->waiting->len == 0)
        return;
    for (unsigned i = 0; i < watch->waiting->len; i++) {
        struct watched_partition *partition = watch->waiting->pdata[i];
        const struct holes *holes = &partition->holes;
        const struct question question = {.asker = partition,
                                          .topic = g_strdup(partition->topic),
                                          .partition = partition->number,
                                          .next = holes->from,
                                          .until = MIN(holes->until, holes->from + OFFSETS_AT_ONCE)};
        g_array_append_val(watch->round, question);
    }
    g_ptr_array_set_size(watch->waiting, 0);
    scan_runner_start(watch->runner);
}

bool hole_watch_note(struct hole_watch *watch, struct watched_partition *partition, int64_t position,
                     const struct log_record *records, size_t count, int64_t next_offset)
{
    if (next_offset - position <= (int64_t)count)
        return false;
    bool was_in_doubt = holes_are_in_doubt(&partition->holes);
    int64_t now_ms = clock_monotonic_ms();
    for (size_t i = 0; i < count; position = records[i++].offset + 1)
        holes_note(&partition->holes, position, records[i].offset, now_ms);
    holes_note(&partition->holes, position, next_offset, now_ms);
    if (was_in_doubt || !holes_are_in_doubt(&partition->holes))
        return false;
    g_ptr_array_add(watch->waiting, partition);
    timer_fire_within(watch->next_round, 0);
    return true;
}

void hole_watch_forget(struct hole_watch *watch, struct watched_partition *partition)
{
    holes_excuse(&partition->holes, 0);
    g_ptr_array_remove(watch->waiting, partition);
    for (unsigned i = 0; i < watch->round->len; i++) {
        if (question_at(watch, i)->asker == partition)
            question_at(watch, i)->asker = NULL;
    }
}

static void clear_question(void *question)
{
    g_free(((struct question *)question)->topic);
}

struct hole_watch *hole_watch_new(const struct kafka_settings *settings, const char *group_id,
                                  struct event_base *base,
                                  void (*settled)(void *context, void *subject, const struct holes *removed),
                                  void *context)
{
    struct hole_watch *watch = g_new(struct hole_watch, 1);
    *watch = (struct hole_watch){
        .settled = settled,
        .context = context,
        .waiting = g_ptr_array_new(),
        .round = g_array_new(false, false, sizeof(struct question)),
        .runner = scan_runner_new(settings, group_id, base, answer_round, end_round, watch),
        .next_round = timer_new(base, start_round, watch)};
    g_array_set_clear_func(watch->round, clear_question);
    return watch;
}

void hole_watch_free(struct hole_watch *watch)
{
    if (!watch)
        return;
    scan_runner_free(watch->runner);
    timer_free(watch->next_round);
    g_ptr_array_unref(watch->waiting);
    g_array_unref(watch->round);
    g_free(watch);
}
