#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "worker/write_behind/history/fate.h"

static enum wal_lead find_nothing(void *context, const struct span *span, enum look_depth depth)
{
    (void)context;
    (void)span;
    (void)depth;
    return LEAD_ENDS;
}

/* The fate of the message at offset 10, when the oldest span that MySQL has begins at 50. */
static enum fate judge_before_oldest_span(uint64_t span_number)
{
    const struct position from = {.known = true, .major = 50}, checkpoint = {.known = true, .major = 60};
    const struct wal_record record = {.before = {.known = true, .major = 10, .fingerprint = 1},
                                      .after = {.known = true, .major = 11, .fingerprint = 2}};
    struct history history, loaded;
    history_init(&history);
    history_init(&loaded);
    history_restore_span(&loaded,
                         &(struct span){SPAN_APPLIED, span_number, from, checkpoint, .is_stored = true});
    history_replace(&history, &loaded, &(struct history_head){.recorded = checkpoint}, &checkpoint);
    struct inquiry inquiry = {SOURCE_KAFKA, &history, &checkpoint, .look_ahead = find_nothing};
    struct branch branch = fate_enter(&(struct branch){0}, &record);
    fate_choose_lists(&inquiry, &record);
    assert_int_equal(fate_judge(&inquiry, &branch, &record.after), history_concerns(&history, &record));
    fate_clear(&inquiry);
    history_clear(&history);
    return branch.fate;
}

static void what_lies_before_spans_that_made_way_is_doubted(void **state)
{
    (void)state;
    assert_int_equal(judge_before_oldest_span(HISTORY_MOST_SPANS - 1), FATE_APPLIED);
    assert_int_equal(judge_before_oldest_span(HISTORY_MOST_SPANS), FATE_DOUBTED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(what_lies_before_spans_that_made_way_is_doubted)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
