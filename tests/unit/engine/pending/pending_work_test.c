#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/engine/pending/batcher.h"
#include "worker/engine/pending/delay_queue.h"

struct bench {
    struct budget budget;
    struct batcher *batcher;
    struct offset_tracker *tracker;
};

static int set_up(void **state)
{
    struct bench *bench = *state = g_new0(struct bench, 1);
    bench->budget.limit = SIZE_MAX;
    bench->batcher = batcher_new(&bench->budget, 3);
    bench->tracker = offset_tracker_new("changes", 0, 100);
    return 0;
}

static int tear_down(void **state)
{
    struct bench *bench = *state;
    bool is_all_returned = bench->budget.used == 0 && bench->budget.open_ops == 0;
    batcher_free(bench->batcher);
    offset_tracker_abandon(bench->tracker);
    g_free(bench);
    return is_all_returned ? 0 : 1;
}

/* One message, whose keys are single letters. */
static void add_message(struct bench *bench, struct delete_op model, const char *letters)
{
    struct pending_range *range = offset_tracker_open_range(bench->tracker, bench->tracker->position + 1, 0);
    for (const char *letter = letters; *letter; letter++)
        batcher_add(bench->batcher, &model, (struct op_target){{letter, 1}, range, range->first_offset});
    pending_range_release(range);
}

static struct op_queue seal(struct bench *bench)
{
    struct op_queue ops = {0};
    batcher_seal(bench->batcher, &ops);
    return ops;
}

static void assert_ops(struct op_queue ops, const char *expected)
{
    GString *found = g_string_new(NULL);
    for (const struct delete_op *op = ops.head; op; op = op->next) {
        struct text keys[OP_MOST_TARGETS];
        delete_op_list_keys(op, keys);
        for (size_t i = 0; i < op->count; i++)
            g_string_append_len(found, keys[i].data, (gssize)keys[i].size);
        g_string_append(found, op->next ? " " : "");
    }
    assert_string_equal(found->str, expected);
    g_string_free(found, TRUE);
}

static void keys_share_an_op_only_within_a_slot_and_a_delay(void **state)
{
    struct bench *bench = *state;
    add_message(bench, (struct delete_op){.slot = 1, .delay_ms = 5}, "abab");
    add_message(bench, (struct delete_op){.slot = 2, .delay_ms = 5}, "x");
    add_message(bench, (struct delete_op){.slot = 1, .delay_ms = 9}, "a");
    add_message(bench, (struct delete_op){.slot = 1, .delay_ms = 5}, "bcd");
    add_message(bench, (struct delete_op){.kind = OP_DELETE_FIELD, .detail = TEXT("f")}, "hi");
    struct op_queue ops = seal(bench);
    assert_ops(ops, "h i a x abc d");
    op_queue_finish(&ops);
}

static void a_dropped_duplicate_keeps_its_message_open(void **state)
{
    struct bench *bench = *state;
    struct offset_tracker *other = offset_tracker_new("changes", 1, 7);
    add_message(bench, (struct delete_op){0}, "a");
    struct pending_range *range = offset_tracker_open_range(other, 8, 0);
    batcher_add(bench->batcher, &(struct delete_op){0}, (struct op_target){TEXT("a"), range, 7});
    pending_range_release(range);
    struct op_queue ops = seal(bench);
    assert_ops(ops, "a");
    assert_int_equal(offset_tracker_done(other), 7);
    op_queue_finish(&ops);
    assert_int_equal(offset_tracker_done(other), 8);
    offset_tracker_abandon(other);
}

static void split_ops_have_the_targets_that_were_added(void **state)
{
    enum { COUNT = 3000 };
    static struct op_target added[COUNT];
    struct bench *bench = *state;
    AUTO_ARENA(arena);
    for (int i = 0; i < COUNT; i++) {
        struct pending_range *range =
            offset_tracker_open_range(bench->tracker, bench->tracker->position + 1, 0);
        added[i] = (struct op_target){text_from(arena_format(&arena, "%-*d", i % 300, i)),
                                      i % 7 ? range : NULL, (int64_t)g_random_int() << i % 32};
        batcher_add(bench->batcher, &(struct delete_op){0}, added[i]);
        batcher_add(bench->batcher, &(struct delete_op){0}, added[i / 2]);
        pending_range_release(range);
    }
    struct op_queue ops = seal(bench), singles = {0};
    for (struct delete_op *op; (op = op_queue_pop(&ops));)
        delete_op_split(op, &singles);
    assert_int_equal(singles.targets, COUNT);
    for (const struct delete_op *op = singles.head; op; op = op->next) {
        const char *key = arena_copy(&arena, op->target.key).data;
        struct op_target *expected = &added[g_ascii_strtoll(key, NULL, 10)];
        assert_true(text_equal(op->target.key, expected->key) && op->key_bytes == expected->key.size);
        assert_ptr_equal(op->target.range, expected->range);
        assert_int_equal(op->target.offset, expected->offset);
        expected->key.size = 0; /* each comes once */
    }
    op_queue_finish(&singles);
}

static void a_split_op_is_done_only_when_every_part_is(void **state)
{
    struct bench *bench = *state;
    add_message(bench, (struct delete_op){0}, "abc");
    struct op_queue ops = seal(bench), singles = {0};
    delete_op_split(op_queue_pop(&ops), &singles);
    assert_ops(singles, "a b c");
    delete_op_finish(op_queue_pop(&singles));
    delete_op_finish(op_queue_pop(&singles));
    assert_int_equal(offset_tracker_done(bench->tracker), 100);
    op_queue_finish(&singles);
    assert_int_equal(offset_tracker_done(bench->tracker), 101);
}

static void the_done_offset_is_the_first_unfinished_one_in_any_op_of_finishing(void **state)
{
    enum { MESSAGES = 500 };
    struct bench *bench = *state;
    struct delete_op *open[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        add_message(bench, (struct delete_op){0}, "k");
        open[i] = seal(bench).head;
    }
    GRand *random = g_rand_new_with_seed(1);
    for (int first_open = 0; first_open < MESSAGES;) {
        g_clear_pointer(&open[g_rand_int_range(random, first_open, MESSAGES)], delete_op_finish);
        while (first_open < MESSAGES && !open[first_open])
            first_open++;
        assert_int_equal(offset_tracker_done(bench->tracker), 100 + first_open);
    }
    g_rand_free(random);
}

static void delayed_ops_come_due_by_their_own_time_and_never_early(void **state)
{
    struct bench *bench = *state;
    struct delay_queue queue;
    delay_queue_init(&queue);
    const struct {
        const char *key;
        int64_t due_ms;
    } cases[] = {{"a", 600}, {"b", 10}, {"c", 20}, {"d", 10}, {"b", 30}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        add_message(bench, (struct delete_op){0}, cases[i].key);
        delay_queue_add(&queue, seal(bench).head, cases[i].due_ms);
    }
    struct op_queue due = {0};
    assert_int_equal(delay_queue_take_due(&queue, 9, &due), 10);
    assert_ops(due, "");
    assert_int_equal(delay_queue_take_due(&queue, 20, &due), 30);
    assert_ops(due, "b d c");
    op_queue_finish(&due);
    delay_queue_clear(&queue);
}

int main(void)
{
#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        CASE(keys_share_an_op_only_within_a_slot_and_a_delay),
        CASE(a_dropped_duplicate_keeps_its_message_open),
        CASE(a_split_op_is_done_only_when_every_part_is),
        CASE(split_ops_have_the_targets_that_were_added),
        CASE(the_done_offset_is_the_first_unfinished_one_in_any_op_of_finishing),
        CASE(delayed_ops_come_due_by_their_own_time_and_never_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
