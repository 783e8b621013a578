#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "worker/write_behind/flush/pace.h"
#include "worker/write_behind/flush_plan.h"

enum { LOG_LENGTH = 60 };

/* A made-up partition has a message at every third offset; histories differ in their timestamps. */
static struct source_message message_at(int index, int history)
{
    return (struct source_message){
        .major = (uint64_t)index * 3 + 1, .timestamp_ms = history, .bytes = "m", .length = 1};
}

static struct position place_before(int index, int history, uint32_t epoch)
{
    const struct source_message previous = message_at(index - 1, history);
    return index == 0 ? (struct position){.known = true, .epoch = epoch} : position_after(&previous, epoch);
}

struct slice {
    int first, end, history;
    uint32_t epoch;
};

static struct wal_record make_record(struct slice slice, GByteArray *body)
{
    for (int i = slice.first; i < slice.end; i++) {
        const struct source_message message = message_at(i, slice.history);
        wal_format_add_message(body, &message);
    }
    return (struct wal_record){.before = place_before(slice.first, slice.history, slice.epoch),
                               .after = place_before(slice.end, slice.history, slice.epoch),
                               .message_count = (uint32_t)(slice.end - slice.first),
                               .body_size = body->len,
                               .body = body->data};
}

static enum follow_verdict judge(struct slice slice, struct position checkpoint)
{
    g_autoptr(GByteArray) body = g_byte_array_new();
    const struct wal_record record = make_record(slice, body);
    size_t first = 0;
    return follow_record(&record, &checkpoint, &first);
}

static void records_follow_only_from_the_same_history(void **state)
{
    (void)state;
    const struct position checkpoint = place_before(5, 1, 0);
    assert_int_equal(judge((struct slice){0, 5, 1, 0}, checkpoint), FOLLOW_COVERED);
    assert_int_equal(judge((struct slice){3, 8, 1, 0}, checkpoint), FOLLOW_NEXT);
    assert_int_equal(judge((struct slice){5, 8, 1, 0}, checkpoint), FOLLOW_NEXT);
    assert_int_equal(judge((struct slice){6, 8, 1, 0}, checkpoint), FOLLOW_DETACHED);
    assert_int_equal(judge((struct slice){3, 8, 2, 0}, checkpoint), FOLLOW_DETACHED);
    assert_int_equal(judge((struct slice){5, 8, 2, 0}, checkpoint), FOLLOW_DETACHED);
    assert_int_equal(judge((struct slice){0, 8, 1, 0}, (struct position){0}), FOLLOW_DETACHED);
}

static void an_older_epoch_counts_only_with_a_fingerprint_as_proof(void **state)
{
    (void)state;
    assert_int_equal(judge((struct slice){0, 8, 1, 0}, place_before(0, 2, 1)), FOLLOW_COVERED);
    assert_int_equal(judge((struct slice){0, 8, 1, 0}, place_before(5, 2, 1)), FOLLOW_COVERED);
    assert_int_equal(judge((struct slice){0, 8, 2, 0}, place_before(5, 2, 1)), FOLLOW_NEXT);
    assert_int_equal(judge((struct slice){0, 8, 2, 1}, place_before(5, 1, 0)), FOLLOW_DETACHED);
}

/* Nothing ends this test's transaction, so the history still has every list that it made. */
static bool keep_lists(void *context, struct source *source, uint64_t low, uint64_t high)
{
    (void)context;
    return low <= high && source->history.lists->len == 0;
}

/* Flushes random records, which overlap and leave gaps, and checks that each write is the next of the log. */
static void flush_at_random(GRand *random, struct source *source, int *applied)
{
    struct flush_plan plan;
    flush_plan_init(&plan);
    for (int count = g_rand_int_range(random, 1, 6); count > 0; count--) {
        int first = *applied + g_rand_int_range(random, -8, 8);
        first = MAX(first, 0);
        g_autoptr(GByteArray) body = g_byte_array_new();
        const struct wal_record record =
            make_record((struct slice){first, first + g_rand_int_range(random, 0, 9), 1, 0}, body);
        flush_plan_add(&plan, source, &record, 0, 0, true);
    }
    size_t limit = (size_t)g_rand_int_range(random, 1, 12);
    assert_true(flush_plan_make(&plan, limit, &(struct plan_evidence){.fetch_lists = keep_lists}));
    assert_true(plan.writes->len <= limit);
    for (size_t i = 0; i < plan.writes->len; i++)
        assert_int_equal(g_ascii_strtoll(flush_plan_writes(&plan)[i].position.data, NULL, 10),
                         3 * (*applied)++);
    source->checkpoint = flush_plan_checkpoints(&plan)->position;
    assert_int_equal(source->checkpoint.fingerprint, place_before(*applied, 1, 0).fingerprint);
    flush_plan_clear(&plan);
}

static void any_mixture_of_records_gives_each_message_once_in_order(void **state)
{
    (void)state;
    for (guint32 seed = 0; seed < 300; seed++) {
        GRand *random = g_rand_new_with_seed(seed);
        struct source *source = source_new("kafka:topic:0", 0);
        source->checkpoint = place_before(0, 1, 0);
        for (int applied = 0, rounds = 0; applied < LOG_LENGTH; rounds++) {
            assert_true(rounds < 1000);
            flush_at_random(random, source, &applied);
        }
        source_free(source);
        g_rand_free(random);
    }
}

static void flushes_grow_with_a_backlog_and_shrink_in_trouble(void **state)
{
    (void)state;
    const struct write_behind_settings settings = {.flush_max_messages = 100000};
    struct pace pace;
    pace_init(&pace, &settings);
    size_t first = pace_limit(&pace);
    pace_note_flush(&pace, 10, 10, 1);
    assert_int_equal(pace_limit(&pace), first);
    for (int i = 0; i < 30; i++)
        pace_note_flush(&pace, pace_limit(&pace), 1, 100);
    assert_int_equal(pace_limit(&pace), 100000);
    pace_note_flush(&pace, 100000, 100000, 5000);
    assert_int_equal(pace_limit(&pace), 50000);
    for (int i = 0; i < 30; i++)
        pace_note_failure(&pace, pace_limit(&pace));
    assert_int_equal(pace_limit(&pace), 1);
    for (int i = 0; i < 30; i++) /* a distant server, where even one message is slow */
        pace_note_flush(&pace, pace_limit(&pace), 1, 2000);
    assert_true(pace_limit(&pace) >= 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_follow_only_from_the_same_history),
        cmocka_unit_test(an_older_epoch_counts_only_with_a_fingerprint_as_proof),
        cmocka_unit_test(any_mixture_of_records_gives_each_message_once_in_order),
        cmocka_unit_test(flushes_grow_with_a_backlog_and_shrink_in_trouble),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
