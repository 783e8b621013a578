#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/sources/binlog/checkpoint.h"
#include "worker/sources/binlog/place.h"

/* Users have such texts in Redis and on disk. Never change this one: every later release must open it. */
static const char VERSION_1[] =
    "1 00c0ffee12345678 8badf00d00000001 r0000000a000000a1fffffffb000000b1 1800000060000 1800000059000 "
    "8589935592 w1 0 0 8589935592.0a0b0c0d.deadbeef.1fu 1800000000000 4294967396.01020304.00000000.0 "
    "1800000060000 8589935592.0a0b0c0d.deadbeef.1fu sweep swept1799999000000 m00ab12345678";

static void version_1_opens_whole(void **state)
{
    (void)state;
    struct binlog_checkpoint checkpoint;
    assert_true(binlog_checkpoint_parse(VERSION_1, &checkpoint));
    assert_string_equal(checkpoint.reader.id, "00c0ffee12345678");
    assert_true(checkpoint.reader.server == UINT64_C(0x8badf00d00000001));
    assert_int_equal(checkpoint.reader.rule_count, 2);
    assert_int_equal(checkpoint.reader.rules[1].table, 0xfffffffb);
    assert_int_equal(checkpoint.reader.rules[1].whole, 0xb1);
    assert_int_equal(checkpoint.saved_ms, 1800000060000);
    assert_int_equal(checkpoint.done_time_ms, 1800000059000);

    const struct binlog_place place = binlog_place_of(&checkpoint.done);
    assert_int_equal(binlog_file_of(place.offset), 3);
    assert_int_equal(binlog_position_of(place.offset), 1004);
    assert_true(place.has_proof && place.is_unsure);
    assert_int_equal(place.file_id, 0x0a0b0c0d);
    assert_int_equal(place.anchor, 0xdeadbeef);
    assert_int_equal(place.anchor_size, 31);

    int64_t offset;
    assert_true(progress_log_find(&checkpoint.log, 1800000030000, &offset));
    assert_int_equal(offset, binlog_offset(2, 104));
    assert_true(checkpoint.log.owes_sweep);
    assert_int_equal(checkpoint.log.swept_ms, 1799999000000);
    assert_int_equal(checkpoint.log.marked_count, 1);

    g_autoptr(GString) text = g_string_new("earlier text");
    binlog_checkpoint_format(&checkpoint, text);
    assert_string_equal(text->str, VERSION_1);
}

static void the_most_rules_come_back(void **state)
{
    (void)state;
    struct binlog_checkpoint written, read;
    assert_true(binlog_checkpoint_parse(VERSION_1, &written));
    written.reader.rule_count = CHECKPOINT_MOST_RULES;
    for (uint32_t i = 0; i < CHECKPOINT_MOST_RULES; i++)
        written.reader.rules[i].table = written.reader.rules[i].whole = i << 26;
    g_autoptr(GString) text = g_string_new(NULL);
    binlog_checkpoint_format(&written, text);
    assert_true(binlog_checkpoint_parse(text->str, &read));
    assert_memory_equal(read.reader.rules, written.reader.rules, sizeof read.reader.rules);
}

static void a_text_that_is_cut_before_its_proof_or_of_another_version_is_none(void **state)
{
    (void)state;
    struct binlog_checkpoint checkpoint;
    for (size_t size = 0; size <= strcspn(VERSION_1, "."); size++) {
        g_autofree char *text = g_strndup(VERSION_1, size);
        assert_false(binlog_checkpoint_parse(text, &checkpoint));
        assert_int_equal(checkpoint.saved_ms, 0);
    }
    g_autofree char *later = g_strconcat("2", &VERSION_1[1], NULL);
    assert_false(binlog_checkpoint_parse(later, &checkpoint));
}

static void the_likeliest_forerunner_ranks_first(void **state)
{
    (void)state;
    const struct reader_identity heir = {"", 1, {{10, 11}, {20, 21}}, 2};
    const struct {
        struct reader_identity reader;
        bool is_leased;
    } ranked[] = {
        {{"", 2, {{20, 21}, {10, 11}}, 2}, false}, /* before a failover */
        {{"", 1, {{10, 11}, {20, 22}}, 2}, false}, /* before an edit */
        {{"", 1, {{10, 11}, {20, 22}}, 2}, true},
        {{"", 1, {{10, 11}}, 1}, false},
        {{"", 1, {{10, 12}}, 1}, false},
        {{"", 2, {{10, 11}, {20, 21}}, 2}, true}, /* another shard */
        {{"", 1, {{30, 31}}, 1}, false},
    };
    int64_t previous = INT64_MAX;
    for (size_t i = 0; i < G_N_ELEMENTS(ranked); i++) {
        int64_t kinship = binlog_checkpoint_kinship(&heir, &ranked[i].reader, ranked[i].is_leased);
        assert_true(kinship < previous);
        previous = kinship;
    }
    assert_int_equal(previous, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_opens_whole),
        cmocka_unit_test(the_most_rules_come_back),
        cmocka_unit_test(a_text_that_is_cut_before_its_proof_or_of_another_version_is_none),
        cmocka_unit_test(the_likeliest_forerunner_ranks_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
