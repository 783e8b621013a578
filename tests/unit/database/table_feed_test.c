#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/database/table_feed.h"

static const int64_t START_MS = 1800000000000;
enum { TIMEOUT_MS = 30000, NEVER = -1 };

/* Times are in seconds since the watch began. The table was created a day before. */
struct scene {
    struct table_feed feed;
    struct table_sample table;
    int now;
};

static int64_t at(double seconds)
{
    return START_MS + (int64_t)(seconds * 1000);
}

static bool look(struct scene *scene)
{
    scene->table.sampled_ms = at(scene->now) + 500;
    table_feed_observe(&scene->feed, &scene->table, TIMEOUT_MS);
    const struct table_change_run *change =
        table_feed_is_waiting(&scene->feed) ? table_feed_match(&scene->feed, TIMEOUT_MS) : NULL;
    return change && scene->table.sampled_ms - change->waits_since_ms >= TIMEOUT_MS;
}

/* Looks each second. Returns the first at which the feed was silent. */
static int pass_until(struct scene *scene, int end)
{
    int silent_at = NEVER;
    for (; scene->now < end; scene->now++) {
        if (look(scene) && silent_at == NEVER)
            silent_at = scene->now;
    }
    return silent_at;
}

static struct scene begin(void)
{
    struct scene scene = {
        .table = {.updated_ms = at(-100), .created_ms = at(-86400), .watched_since_ms = at(0)}};
    assert_int_equal(pass_until(&scene, 10), NEVER);
    return scene;
}

static void commit(struct scene *scene)
{
    scene->table.updated_ms = at(scene->now);
}

static void read_event(struct scene *scene, double time)
{
    feed_record_merge(&scene->feed.record, &(struct feed_record){.newest_ms = at(time),
                                                                 .last_ms = at(time),
                                                                 .arrived_ms = at(scene->now) + 300});
}

static void commit_with_event(struct scene *scene, double time)
{
    commit(scene);
    read_event(scene, time);
}

static void a_change_from_before_the_first_watch_needs_no_event(void **state)
{
    (void)state;
    struct scene scene = begin();
    assert_int_equal(pass_until(&scene, 1000), NEVER);
    assert_false(table_feed_is_waiting(&scene.feed));
}

static void a_change_is_silent_until_its_event_comes(void **state)
{
    (void)state;
    struct scene scene = begin();
    commit(&scene);
    assert_int_equal(pass_until(&scene, 100), 40);
    scene.table.updated_ms = 0; /* MySQL restarts */
    assert_int_equal(pass_until(&scene, 200), 100);
    read_event(&scene, 10);
    assert_int_equal(pass_until(&scene, 300), NEVER);
}

static void an_event_vouches_for_no_later_change(void **state)
{
    (void)state;
    struct scene scene = begin();
    commit_with_event(&scene, 10.2);
    pass_until(&scene, 11);
    commit(&scene);
    assert_int_equal(pass_until(&scene, 100), 41);
    commit(&scene);
    pass_until(&scene, 150);
    read_event(&scene, 11);
    assert_int_equal(pass_until(&scene, 200), 150);
    read_event(&scene, 11); /* again */
    assert_int_equal(pass_until(&scene, 300), 200);
}

static void an_event_from_a_backlog_vouches_only_for_its_own_change(void **state)
{
    (void)state;
    for (int second = 12; second < 30; second++) {
        struct scene scene = begin();
        commit(&scene);
        pass_until(&scene, second);
        commit(&scene);
        pass_until(&scene, second + 2);
        read_event(&scene, 10);
        assert_in_range(pass_until(&scene, 100), 40, second + 30);
    }
}

static void an_event_from_before_the_table_or_hours_ago_vouches_for_nothing(void **state)
{
    (void)state;
    struct scene scene = begin();
    commit_with_event(&scene, -7200);
    assert_int_equal(pass_until(&scene, 100), 40);

    scene = begin();
    scene.table.created_ms = at(5);
    pass_until(&scene, 20);
    commit_with_event(&scene, 0);
    assert_int_equal(pass_until(&scene, 100), 50);
}

static void a_busy_table_whose_feed_stops_is_silent_in_time(void **state)
{
    (void)state;
    struct scene scene = begin();
    int silent_at = NEVER;
    while (scene.now < 1000) {
        commit(&scene);
        if (scene.now < 100)
            read_event(&scene, scene.now);
        int found = pass_until(&scene, scene.now + 1);
        assert_true(silent_at == NEVER || found != NEVER);
        silent_at = silent_at == NEVER ? found : silent_at;
    }
    assert_in_range(silent_at, 126, 130);
    read_event(&scene, 500);
    assert_int_equal(pass_until(&scene, 1010), 1000);
    read_event(&scene, 999);
    assert_int_equal(pass_until(&scene, 1100), NEVER);
}

static void a_producer_that_falls_behind_is_silent_and_one_that_trails_is_not(void **state)
{
    (void)state;
    struct scene falling = begin(), trailing = begin();
    int silent_at = NEVER;
    for (int now = 10; now < 1000; now++) {
        commit_with_event(&falling, 10 + (now - 10) / 2.0);
        int found = pass_until(&falling, now + 1);
        silent_at = silent_at == NEVER ? found : silent_at;
        commit_with_event(&trailing, now - 20);
        assert_int_equal(pass_until(&trailing, now + 1), NEVER);
    }
    /* It is 30 s behind at 70, and a minute at 130. */
    assert_in_range(silent_at, 60, 130);
}

static void a_transaction_may_commit_long_after_its_statement(void **state)
{
    (void)state;
    struct scene scene = begin();
    pass_until(&scene, 20);
    commit_with_event(&scene, 20);
    pass_until(&scene, 200);
    commit_with_event(&scene, 15);
    assert_int_equal(pass_until(&scene, 300), NEVER);
    commit(&scene); /* of another, whose event is slow too */
    assert_int_equal(pass_until(&scene, 400), 330);
    read_event(&scene, 250);
    assert_int_equal(pass_until(&scene, 500), NEVER);
    commit(&scene);
    assert_int_equal(pass_until(&scene, 600), 530);
}

static void a_commit_may_fall_in_the_second_after_its_event_s_time(void **state)
{
    (void)state;
    struct scene scene = begin();
    commit(&scene);
    pass_until(&scene, 11);
    commit(&scene);
    pass_until(&scene, 100);
    read_event(&scene, 10.999);
    assert_int_equal(pass_until(&scene, 200), NEVER);
}

static void an_event_that_comes_before_its_commit_vouches_for_one(void **state)
{
    (void)state;
    struct scene scene = begin(), ordinary = begin();
    read_event(&ordinary, 10);
    pass_until(&ordinary, 13);
    commit(&ordinary);
    assert_int_equal(pass_until(&ordinary, 100), 43);

    scene.table.has_early_events = true;
    read_event(&scene, 10);
    pass_until(&scene, 100);
    commit(&scene);
    assert_int_equal(pass_until(&scene, 200), NEVER);
    commit(&scene);
    assert_int_equal(pass_until(&scene, 300), 230);
}

static void an_xa_commit_may_follow_an_event_that_fits_another_change(void **state)
{
    (void)state;
    struct scene scene = begin();
    commit_with_event(&scene, 10);
    pass_until(&scene, 14);
    scene.table.may_follow_event = true;
    commit(&scene);
    assert_int_equal(pass_until(&scene, 100), NEVER);
    commit(&scene);
    assert_int_equal(pass_until(&scene, 200), 130);
}

static void mariadb_dates_a_change_no_later_than_its_event(void **state)
{
    (void)state;
    struct scene scene = begin();
    scene.table.is_dated_by_begin = true;
    commit_with_event(&scene, 10);
    pass_until(&scene, 100);
    scene.table.updated_ms = at(5);
    read_event(&scene, 50);
    assert_int_equal(pass_until(&scene, 200), NEVER);
    commit(&scene);
    assert_int_equal(pass_until(&scene, 300), 230);
}

static void ddl_and_undone_statements_are_no_changes(void **state)
{
    (void)state;
    struct scene scene = begin();
    scene.table.checksum = 7;
    scene.table.created_ms = at(scene.now);
    commit(&scene);
    assert_int_equal(pass_until(&scene, 100), NEVER);
    commit(&scene);
    assert_int_equal(pass_until(&scene, 200), NEVER);
    scene.table.checksum = 8;
    commit(&scene);
    assert_int_equal(pass_until(&scene, 300), 230);
}

static void the_record_carries_the_verdict_over_a_restart(void **state)
{
    (void)state;
    for (int has_event = 0; has_event < 2; has_event++) {
        struct scene scene = begin();
        commit(&scene);
        if (has_event)
            read_event(&scene, 5);
        pass_until(&scene, 100);
        scene.feed =
            (struct table_feed){.record = feed_record_parse(feed_record_format(&scene.feed.record).text)};
        scene.table.watched_since_ms = at(100);
        assert_int_equal(pass_until(&scene, 200), has_event ? NEVER : 130);
    }
    assert_int_equal(feed_record_parse("2 5 5 5 5").newest_ms, 0);
}

static void read_events(struct scene *scene, double oldest, double newest)
{
    struct feed_record events = {
        .newest_ms = at(newest), .last_ms = at(newest), .arrived_ms = at(scene->now)};
    table_feed_take_events(&scene->feed, &events, at(oldest), TIMEOUT_MS);
    look(scene);
}

static void only_events_from_its_time_make_up_for_a_missed_change(void **state)
{
    (void)state;
    struct scene scene = begin();
    commit(&scene);
    pass_until(&scene, 100);
    table_feed_miss(&scene.feed, table_feed_match(&scene.feed, TIMEOUT_MS));
    read_events(&scene, -50, -50);
    assert_true(table_feed_lacks_event(&scene.feed) && !table_feed_has_gap(&scene.feed));
    commit(&scene);
    read_events(&scene, 60, 100);
    assert_true(table_feed_has_gap(&scene.feed));
    read_events(&scene, 25.9, 90); /* from another partition, and only just in time */
    assert_false(table_feed_lacks_event(&scene.feed));
}

static void only_a_sweep_ends_a_confirmed_gap(void **state)
{
    (void)state;
    struct scene scene = begin();
    commit(&scene);
    pass_until(&scene, 100);
    table_feed_miss(&scene.feed, table_feed_match(&scene.feed, TIMEOUT_MS));
    commit(&scene);
    read_events(&scene, 100, 100);
    scene.feed.record.owed_ms = scene.feed.record.missed_ms; /* its sweep begins */

    pass_until(&scene, 120);
    commit(&scene);
    pass_until(&scene, 200);
    table_feed_miss(&scene.feed, table_feed_match(&scene.feed, TIMEOUT_MS));
    assert_int_equal(scene.feed.record.missed_ms, at(120));
    read_events(&scene, 120, 120);
    assert_false(table_feed_lacks_event(&scene.feed));

    struct table_feed other = {0};
    struct feed_record stored = feed_record_parse(feed_record_format(&scene.feed.record).text);
    feed_record_merge(&other.record, &stored);
    assert_true(table_feed_has_gap(&other));
    other.record.swept_ms = at(115);
    assert_false(table_feed_has_gap(&other));
}

/* Returns whether the new instance finds a gap. */
static bool start_again(struct scene *scene, int64_t rows, int64_t next_id)
{
    scene->feed =
        (struct table_feed){.record = feed_record_parse(feed_record_format(&scene->feed.record).text)};
    scene->table.rows = rows;
    scene->table.next_id = next_id;
    pass_until(scene, scene->now + 1);
    table_feed_compare_contents(&scene->feed);
    return table_feed_has_gap(&scene->feed);
}

static void a_truncate_between_two_runs_is_a_gap_until_a_later_sweep(void **state)
{
    (void)state;
    struct scene scene = begin();
    assert_false(start_again(&scene, 5, 6));
    assert_false(start_again(&scene, 0, 9)); /* a DELETE, which is dated */
    assert_true(start_again(&scene, 1, 2));
    scene.feed.record.swept_ms = at(scene.now);
    assert_false(start_again(&scene, 1, 2));
    scene.table.updated_ms = 0;
    assert_true(start_again(&scene, 0, 2));
    assert_true(start_again(&scene, 0, 2));
    scene.feed.record.swept_ms = at(scene.now);
    assert_false(start_again(&scene, 0, 2));
}

static void one_instance_sweeps_until_its_claim_lapses(void **state)
{
    (void)state;
    struct table_feed first = {0}, second = {0};
    for (int now = 0; now < 100; now++) {
        assert_false(table_feed_claim_sweep(&first, at(now), TIMEOUT_MS));
        assert_int_equal(table_feed_claim_sweep(&second, at(now) + 1, TIMEOUT_MS), now >= 15);
        feed_record_merge(&first.record, &second.record);
        feed_record_merge(&second.record, &first.record);
    }
    for (int now = 100; now < 200; now++)
        assert_int_equal(table_feed_claim_sweep(&first, at(now), TIMEOUT_MS), now >= 145);
}

static void heartbeats_may_pause_as_long_as_an_idle_debezium_s_do(void **state)
{
    (void)state;
    struct feed_record record = {0};
    struct heartbeat_timer timer = {0};
    heartbeat_note(&record, at(0));
    assert_int_equal(heartbeat_longest_silence_ms(&record, TIMEOUT_MS), 58000);
    heartbeat_note(&record, at(5));
    assert_int_equal(heartbeat_longest_silence_ms(&record, TIMEOUT_MS), 55000);
    assert_int_equal(heartbeat_silence_ms(&timer, &record, 1000), 0);
    heartbeat_note(&record, at(5)); /* read again */
    assert_int_equal(heartbeat_silence_ms(&timer, &record, 9000), 8000);
    heartbeat_note(&record, at(305));
    assert_int_equal(heartbeat_silence_ms(&timer, &record, 9000), 0);
    assert_int_equal(heartbeat_longest_silence_ms(&record, TIMEOUT_MS), 310000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_change_from_before_the_first_watch_needs_no_event),
        cmocka_unit_test(a_change_is_silent_until_its_event_comes),
        cmocka_unit_test(an_event_vouches_for_no_later_change),
        cmocka_unit_test(an_event_from_a_backlog_vouches_only_for_its_own_change),
        cmocka_unit_test(an_event_from_before_the_table_or_hours_ago_vouches_for_nothing),
        cmocka_unit_test(a_busy_table_whose_feed_stops_is_silent_in_time),
        cmocka_unit_test(a_producer_that_falls_behind_is_silent_and_one_that_trails_is_not),
        cmocka_unit_test(a_transaction_may_commit_long_after_its_statement),
        cmocka_unit_test(a_commit_may_fall_in_the_second_after_its_event_s_time),
        cmocka_unit_test(an_event_that_comes_before_its_commit_vouches_for_one),
        cmocka_unit_test(an_xa_commit_may_follow_an_event_that_fits_another_change),
        cmocka_unit_test(mariadb_dates_a_change_no_later_than_its_event),
        cmocka_unit_test(ddl_and_undone_statements_are_no_changes),
        cmocka_unit_test(the_record_carries_the_verdict_over_a_restart),
        cmocka_unit_test(only_events_from_its_time_make_up_for_a_missed_change),
        cmocka_unit_test(only_a_sweep_ends_a_confirmed_gap),
        cmocka_unit_test(a_truncate_between_two_runs_is_a_gap_until_a_later_sweep),
        cmocka_unit_test(one_instance_sweeps_until_its_claim_lapses),
        cmocka_unit_test(heartbeats_may_pause_as_long_as_an_idle_debezium_s_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
