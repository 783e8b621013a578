#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/database/visibility_tracker.h"

enum { PATIENCE_MS = 30000, LOOK_MS = 200 };

static struct visibility_tracker *marks;
static struct primary_state primary;
static GPtrArray *prepared;
static int64_t now_ms;

static int set_up(void **state)
{
    (void)state;
    marks = visibility_tracker_new(PATIENCE_MS, PATIENCE_MS);
    prepared = g_ptr_array_new();
    primary = (struct primary_state){.server = 1, .prepared = prepared};
    now_ms = 1000;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    visibility_tracker_free(marks);
    g_ptr_array_unref(prepared);
    return 0;
}

static void look_for(int64_t duration_ms)
{
    for (int64_t end_ms = now_ms + duration_ms; now_ms < end_ms; now_ms += LOOK_MS)
        visibility_tracker_advance(marks, &primary, now_ms);
}

static int64_t mark(void)
{
    visibility_tracker_add(marks, now_ms);
    look_for(LOOK_MS);
    return now_ms - LOOK_MS;
}

static bool is_visible_after(int64_t duration_ms, int64_t mark_ms)
{
    look_for(duration_ms);
    return visibility_tracker_visible_ms(marks) >= mark_ms;
}

static void prepare(const char *xid)
{
    primary.xa_started++;
    primary.xa_prepared++;
    g_ptr_array_add(prepared, (void *)xid);
}

static void end_xa(unsigned index)
{
    primary.xa_ended++;
    g_ptr_array_remove_index(prepared, index);
}

static void a_quiet_server_takes_one_look(void **state)
{
    (void)state;
    int64_t time_ms = mark();
    assert_int_equal(visibility_tracker_visible_ms(marks), time_ms);
    assert_int_equal(visibility_tracker_settled_ms(marks), time_ms);
}

static void only_the_gtids_that_were_owned_hold_a_mark(void **state)
{
    (void)state;
    primary.owned_gtids = "a-b:7#13:6#12";
    int64_t time_ms = mark();
    primary.owned_gtids = "a-b:8#12:7#13";
    assert_false(is_visible_after(PATIENCE_MS, time_ms));
    assert_int_equal(visibility_tracker_obstacle(marks, now_ms).kind, OBSTACLE_COMMIT);
    primary.owned_gtids = "a-b:8#12,\nc-d:9#13";
    assert_true(is_visible_after(LOOK_MS, time_ms));
    assert_int_equal(visibility_tracker_obstacle(marks, now_ms).kind, OBSTACLE_NONE);
}

static void commits_that_pile_up_are_no_progress(void **state)
{
    (void)state;
    primary.anonymous_commits = primary.logged_transactions = 2;
    int64_t time_ms = mark();
    primary.anonymous_commits = primary.logged_transactions = 50;
    assert_false(is_visible_after(5000, time_ms));
    primary.logged_transactions += 2;
    assert_true(is_visible_after(LOOK_MS, time_ms));
}

static void under_semi_sync_only_acknowledgements_are_progress(void **state)
{
    (void)state;
    primary.is_semi_sync = true;
    primary.anonymous_commits = 4;
    int64_t time_ms = mark();
    primary.logged_transactions += 100; /* rollbacks count here too */
    primary.finished_groups += 4;
    assert_false(is_visible_after(5000, time_ms));
    primary.finished_groups++;
    assert_true(is_visible_after(LOOK_MS, time_ms));
}

static void one_look_between_two_stalled_groups_is_not_believed(void **state)
{
    (void)state;
    primary.is_mariadb = primary.is_semi_sync = true;
    int64_t time_ms = mark();
    primary.semi_sync_waiters = 1;
    assert_false(is_visible_after(5000, time_ms));
    primary.semi_sync_waiters = 0;
    assert_true(is_visible_after(LOOK_MS, time_ms));
}

static void an_xa_transaction_that_is_listed_late_holds_the_mark(void **state)
{
    (void)state;
    primary.xa_prepared = 1;
    int64_t time_ms = mark();
    prepare("a");
    assert_false(is_visible_after(5000, time_ms));
    prepare("later");
    end_xa(0);
    assert_true(is_visible_after(LOOK_MS, time_ms));
    assert_int_equal(visibility_tracker_settled_ms(marks), time_ms);
}

static void a_long_xa_transaction_is_left_out_and_named(void **state)
{
    (void)state;
    prepare("abandoned");
    int64_t first_ms = mark(), last_ms = first_ms;
    assert_false(is_visible_after(PATIENCE_MS - 1000, first_ms));
    for (int i = 0; i < 5000; i++)
        last_ms = mark();
    assert_true(is_visible_after(LOOK_MS, last_ms));
    assert_int_equal(visibility_tracker_settled_ms(marks), 0);
    assert_string_equal(visibility_tracker_obstacle(marks, now_ms).xid, "abandoned");
    end_xa(0);
    look_for(LOOK_MS);
    assert_int_equal(visibility_tracker_settled_ms(marks), last_ms);
}

static void a_long_xa_transaction_is_left_out_well_before_it_is_named(void **state)
{
    (void)state;
    visibility_tracker_free(marks);
    marks = visibility_tracker_new(PATIENCE_MS, 1000);
    prepare("slow");
    int64_t time_ms = mark();
    assert_false(is_visible_after(600, time_ms));
    assert_true(is_visible_after(600, time_ms));
    look_for(PATIENCE_MS - 2000);
    assert_int_equal(visibility_tracker_obstacle(marks, now_ms).kind, OBSTACLE_NONE);
    look_for(2000);
    assert_string_equal(visibility_tracker_obstacle(marks, now_ms).xid, "slow");
    assert_int_equal(visibility_tracker_settled_ms(marks), 0);
}

static void unlisted_xa_waits_for_the_counts_and_then_for_the_commit(void **state)
{
    (void)state;
    primary = (struct primary_state){.xa_started = 1, .xa_prepared = 1, .xa_ended = 3, .owned_gtids = ""};
    look_for(LOOK_MS);
    prepare("a");
    int64_t time_ms = mark();
    assert_false(is_visible_after(5000, time_ms));
    end_xa(0);
    primary.owned_gtids = "a-b:9#12";
    assert_false(is_visible_after(5000, time_ms));
    primary.owned_gtids = "";
    assert_true(is_visible_after(LOOK_MS, time_ms));
}

static void counts_that_never_balance_hold_nothing_for_ever(void **state)
{
    (void)state;
    primary = (struct primary_state){.xa_started = 2, .xa_prepared = 1, .xa_ended = 1};
    int64_t time_ms = mark();
    assert_true(is_visible_after(MARKS_UNLISTED_XA_WAIT_MS, time_ms));
    assert_int_equal(visibility_tracker_obstacle(marks, now_ms).kind, OBSTACLE_UNLISTED_XA);
    look_for(PATIENCE_MS + 1000);
    assert_int_equal(visibility_tracker_settled_ms(marks), time_ms);
    assert_int_equal(visibility_tracker_obstacle(marks, now_ms).kind, OBSTACLE_UNLISTED_XA);
    primary.prepared = prepared; /* the grant */
    look_for(LOOK_MS);
    assert_int_equal(visibility_tracker_obstacle(marks, now_ms).kind, OBSTACLE_NONE);
}

static void unlisted_xa_that_is_surely_prepared_is_waited_for_to_its_end(void **state)
{
    (void)state;
    primary = (struct primary_state){.xa_started = 5, .xa_prepared = 5, .xa_ended = 4};
    int64_t time_ms = mark();
    look_for(3 * MARKS_UNLISTED_XA_WAIT_MS);
    assert_int_equal(visibility_tracker_settled_ms(marks), 0);
    primary.xa_ended++;
    look_for(LOOK_MS);
    assert_int_equal(visibility_tracker_settled_ms(marks), time_ms);
}

static void a_replica_is_given_the_semi_sync_timeout(void **state)
{
    (void)state;
    primary.hides_commits = true;
    int64_t time_ms = mark();
    assert_false(is_visible_after(10000, time_ms));
    assert_true(is_visible_after(2000, time_ms));
}

static void another_server_s_counters_are_not_compared(void **state)
{
    (void)state;
    primary.is_semi_sync = true;
    primary.anonymous_commits = 1;
    int64_t time_ms = mark();
    primary.server++;
    primary.finished_groups = 1000;
    assert_false(is_visible_after(1000, time_ms));
    primary.finished_groups = 0; /* FLUSH STATUS */
    look_for(LOOK_MS);
    primary.finished_groups = 5;
    assert_true(is_visible_after(LOOK_MS, time_ms));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_quiet_server_takes_one_look),
        TEST(only_the_gtids_that_were_owned_hold_a_mark),
        TEST(commits_that_pile_up_are_no_progress),
        TEST(under_semi_sync_only_acknowledgements_are_progress),
        TEST(one_look_between_two_stalled_groups_is_not_believed),
        TEST(an_xa_transaction_that_is_listed_late_holds_the_mark),
        TEST(a_long_xa_transaction_is_left_out_and_named),
        TEST(a_long_xa_transaction_is_left_out_well_before_it_is_named),
        TEST(unlisted_xa_waits_for_the_counts_and_then_for_the_commit),
        TEST(counts_that_never_balance_hold_nothing_for_ever),
        TEST(unlisted_xa_that_is_surely_prepared_is_waited_for_to_its_end),
        TEST(a_replica_is_given_the_semi_sync_timeout),
        TEST(another_server_s_counters_are_not_compared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
