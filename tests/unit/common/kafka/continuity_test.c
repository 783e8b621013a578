/* Drives the rule against a model of a log, in which an offset holds a fingerprint or no message. */
#include <glib.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <librdkafka/rdkafka.h>

#include "common/kafka/continuity.h"

enum { LOG_SIZE = 80, ROUNDS = 20000, MOST_FETCHES = 10 };

struct log {
    int64_t oldest, end;
    uint64_t messages[LOG_SIZE];
};

static void append(struct log *log, int count, int marker_percent, GRand *random)
{
    for (; count > 0 && log->end < LOG_SIZE; count--)
        log->messages[log->end++] =
            g_rand_int_range(random, 0, 100) < marker_percent ? 0 : 2ULL + g_rand_int(random);
}

/* SKIP if the log ends with no verdict. */
static enum continuity_step fetch_once(struct continuity *continuity, const struct log *log)
{
    int64_t from =
        continuity->fetch_offset == RD_KAFKA_OFFSET_BEGINNING ? log->oldest : continuity->fetch_offset;
    if (from < log->oldest || from > log->end) {
        continuity_on_refusal(continuity);
        return CONTINUITY_FETCH;
    }
    if (continuity->stage == CONTINUITY_READING)
        return CONTINUITY_DELIVER;
    for (int64_t offset = from; offset < log->end; offset++) {
        const struct log_position after = {offset + 1, 0, log->messages[offset]};
        enum continuity_step step =
            after.fingerprint ? continuity_on_message(continuity, after, log->oldest) : CONTINUITY_SKIP;
        if (step != CONTINUITY_SKIP)
            return step;
    }
    return continuity_on_end(continuity, log->end, log->oldest, 1);
}

static enum continuity_step check(struct continuity *continuity, const struct log *log)
{
    continuity_begin(continuity);
    enum continuity_step step = CONTINUITY_FETCH;
    for (int fetches = 0; step == CONTINUITY_FETCH; fetches++) {
        assert_true(fetches < MOST_FETCHES);
        step = fetch_once(continuity, log);
    }
    return step == CONTINUITY_PASS ? CONTINUITY_DELIVER : step;
}

/* A log, and a position in it that began as a bare offset. */
static struct continuity start_somewhere(struct log *log, GRand *random)
{
    *log = (struct log){0};
    append(log, g_rand_int_range(random, 1, 40), 30 * g_rand_int_range(random, 0, 4), random);
    log->oldest = g_rand_boolean(random) ? 0 : g_rand_int_range(random, 0, (int)log->end + 1);
    int64_t offset = g_rand_int_range(random, (int)log->oldest, (int)log->end + 1);
    struct continuity continuity = {.position.offset = offset};
    assert_int_equal(check(&continuity, log), CONTINUITY_DELIVER);
    assert_int_equal(continuity.position.offset, offset);
    return continuity;
}

static void a_log_that_only_grows_and_ages_is_never_taken_for_another(void **state)
{
    (void)state;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < ROUNDS; round++) {
        struct log log;
        struct continuity continuity = start_somewhere(&log, random);
        append(&log, g_rand_int_range(random, 0, 40), 30, random);
        log.oldest = g_rand_int_range(random, (int)log.oldest, (int)log.end + 1);
        assert_int_equal(check(&continuity, &log),
                         log.oldest > continuity.position.offset ? CONTINUITY_GAP : CONTINUITY_DELIVER);
    }
}

static void an_emptied_log_is_checked_again_with_one_fetch(void **state)
{
    (void)state;
    const struct log log = {.oldest = 7, .end = 7};
    struct continuity continuity = {.position = {.offset = 7, .fingerprint = 99}};
    assert_int_equal(check(&continuity, &log), CONTINUITY_DELIVER);
    continuity_begin(&continuity);
    assert_int_equal(fetch_once(&continuity, &log), CONTINUITY_DELIVER);
}

static void a_log_that_keeps_ending_early_is_another(void **state)
{
    (void)state;

    struct continuity continuity = {.position = {.offset = 7, .fingerprint = 99}};
    for (int64_t start_ms = 1; start_ms < 100000; start_ms += 50000) {
        continuity_begin(&continuity);
        assert_int_equal(continuity_on_end(&continuity, 6, 0, start_ms), CONTINUITY_SKIP);
        assert_int_equal(continuity_on_end(&continuity, 6, 0, start_ms + 34999), CONTINUITY_SKIP);
        assert_int_equal(continuity_on_end(&continuity, 6, 0, start_ms + 35000), CONTINUITY_REWRITTEN);
        assert_int_equal(continuity_on_message(&continuity, continuity.position, 0), CONTINUITY_PASS);
    }
}

static void a_log_that_lost_the_last_message_is_never_read_on(void **state)
{
    (void)state;
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    int cuts = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct log log;
        struct continuity continuity = start_somewhere(&log, random);
        if (continuity.position.fingerprint == 0)
            continue;
        int64_t last = log_position_last_offset(continuity.position);
        bool was_empty = log.oldest == continuity.position.offset;
        log.end = g_rand_int_range(random, 0, (int)last + 1);
        log.oldest = MIN(log.oldest, log.end);
        append(&log, g_rand_int_range(random, 0, 60), 30, random);
        assert_int_equal(check(&continuity, &log),
                         log.end == last && !was_empty ? CONTINUITY_SKIP : CONTINUITY_REWRITTEN);
        cuts++;
    }
    assert_true(cuts > ROUNDS / 2);
}

static void a_fetch_that_jumps_to_the_oldest_offset_is_noticed(void **state)
{
    (void)state;
    const struct log_position positions[] = {{200, 0, 99}, {200, 3, 99}, {.offset = 200}};
    for (size_t i = 0; i < G_N_ELEMENTS(positions); i++) {
        for (int is_reading = 0; is_reading < 2; is_reading++) {
            struct continuity continuity = {.position = positions[i]};
            continuity_begin(&continuity);
            continuity.stage = is_reading ? CONTINUITY_READING : continuity.stage;
            assert_true(continuity_has_strayed(&continuity, 250, false, 250));
            assert_true(continuity_has_strayed(&continuity, 250, true, 250));
            assert_true(continuity_has_strayed(&continuity, 100, false, 100));
            assert_false(continuity_has_strayed(&continuity, 250, false, 100)); /* compaction */
            assert_false(continuity_has_strayed(&continuity, 150, true, 100));  /* a new leader */
            continuity_on_refusal(&continuity);
            assert_false(continuity_has_strayed(&continuity, 250, false, 250));
        }
    }
}

static void a_position_survives_being_written(void **state)
{
    (void)state;
    const struct log_position position = {999999999999999999, UINT32_MAX, UINT64_MAX};
    struct log_position read;
    assert_true(log_position_parse(log_position_format(position).text, &read));
    assert_true(read.offset == position.offset && read.trailing == UINT32_MAX &&
                read.fingerprint == UINT64_MAX);
    assert_true(log_position_parse("42", &read) && read.offset == 42 && read.fingerprint == 0);
    assert_false(log_position_parse("-1", &read));
    assert_false(log_position_parse("3.3.abc", &read));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_log_that_only_grows_and_ages_is_never_taken_for_another),
        cmocka_unit_test(a_log_that_keeps_ending_early_is_another),
        cmocka_unit_test(a_log_that_lost_the_last_message_is_never_read_on),
        cmocka_unit_test(an_emptied_log_is_checked_again_with_one_fetch),
        cmocka_unit_test(a_fetch_that_jumps_to_the_oldest_offset_is_noticed),
        cmocka_unit_test(a_position_survives_being_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
