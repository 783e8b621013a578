#include "common/kafka/agreement.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const int64_t epoch_ms = 1800000000000;

static struct member other(int64_t started_ms, int64_t written_ms)
{
    return (struct member){
        .name = "b", .started_ms = started_ms, .has_note = written_ms > 0, .note.written_ms = written_ms};
}

static struct agreement start(bool has_joined)
{
    struct agreement agreement;
    agreement_init(&agreement, &(struct member){.name = "a", .started_ms = 100});
    agreement.may_join = agreement.has_joined = has_joined;
    return agreement;
}

static struct verdict look(struct agreement *agreement, struct member member, int64_t now_ms)
{
    return agreement_judge(agreement, &member, 1, now_ms, epoch_ms + now_ms);
}

static void a_newcomer_waits_for_a_note(void **state)
{
    (void)state;
    struct agreement agreement = start(false);
    assert_non_null(look(&agreement, other(200, 0), 0).stranger);
    assert_false(agreement.may_join);
    assert_null(look(&agreement, other(200, 1), 1000).stranger);
    assert_true(agreement.may_join);
    agreement_clear(&agreement);
}

static void only_the_later_of_two_strangers_gives_way(void **state)
{
    (void)state;
    const struct {
        int64_t started_ms, written_ms;
        bool is_static, stays;
    } cases[] = {{50, 0, false, false}, {200, 0, false, true}, {50, 7, false, false}, {50, 7, true, true}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct agreement agreement = start(true);
        struct member member = other(cases[i].started_ms, cases[i].written_ms);
        member.is_static = cases[i].is_static;
        look(&agreement, member, 0);
        assert_null(look(&agreement, member, AGREEMENT_DOUBT_MS - 1).stranger);
        assert_non_null(look(&agreement, member, AGREEMENT_DOUBT_MS).stranger);
        assert_int_equal(agreement.may_join, cases[i].stays);
        agreement_clear(&agreement);
    }
}

static void an_outage_on_either_side_costs_no_partitions(void **state)
{
    (void)state;
    struct agreement agreement = start(true);
    look(&agreement, other(50, 1), 0);
    agreement_excuse(&agreement, 90000);
    assert_null(look(&agreement, other(50, 1), 91000).stranger);
    look(&agreement, other(50, 2), 92000);
    assert_non_null(look(&agreement, other(50, 0), 200000).stranger);
    assert_true(agreement.may_join);
    agreement_clear(&agreement);
}

static void a_roll_of_rules_counts_from_its_last_step_and_is_remembered(void **state)
{
    (void)state;
    struct agreement agreement = start(true), latecomer = start(false);
    struct member member = other(200, 1);
    member.note.rules = 1;
    look(&agreement, member, 10000);
    assert_int_equal(look(&agreement, member, 30000).dissent_ms, 20000);
    member.note.rules = 2;
    assert_int_equal(look(&agreement, member, 31000).dissent_ms, 0);

    member.note = agreement.self.note;
    assert_null(look(&latecomer, member, 40000).dissenter);
    assert_in_range(latecomer.self.note.mixed_from_ms, epoch_ms, epoch_ms + 10000);
    member.note.written_ms++;
    look(&latecomer, member, 100000);
    assert_int_equal(latecomer.self.note.mixed_from_ms, 0);
    agreement_clear(&agreement);
    agreement_clear(&latecomer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_newcomer_waits_for_a_note),
        cmocka_unit_test(only_the_later_of_two_strangers_gives_way),
        cmocka_unit_test(an_outage_on_either_side_costs_no_partitions),
        cmocka_unit_test(a_roll_of_rules_counts_from_its_last_step_and_is_remembered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
