#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib.h>

#include "common/redis/map.h"

static redisReply *parse(const char *bytes, struct arena *arena)
{
    redisReader *reader = redisReaderCreate();
    void *reply = NULL;
    redisReaderFeed(reader, bytes, strlen(bytes));
    assert_int_equal(redisReaderGetReply(reader, &reply), REDIS_OK);
    assert_non_null(reply);
    redisReaderFree(reader);
    arena_adopt(arena, reply, freeReplyObject);
    return reply;
}

/* The numbers are what CLUSTER KEYSLOT gives. */
static void slots_follow_the_hash_tag_rules(void **state)
{
    (void)state;
    assert_int_equal(redis_slot_of(TEXT("123456789")), 12739);
    assert_int_equal(redis_slot_of(TEXT("cart:{123456789}:items")), 12739);
    assert_int_equal(redis_slot_of(TEXT("foo{}{bar}")), 8363);
    assert_int_equal(redis_slot_of(TEXT("foo{{bar}}zap")), 4015);
    assert_int_equal(redis_slot_of(TEXT("")), 0);
    assert_int_equal(redis_slot_of(text_from(redis_tag_for_slot(16383))), 16383);
}

static void errors_are_told_apart_by_their_whole_first_word(void **state)
{
    (void)state;
    const struct {
        const char *reply;
        enum redis_verdict verdict;
    } cases[] = {
        {"-BUSY Redis is busy running a script\r\n", REDIS_UNAVAILABLE},
        {"-BUSYKEY Target key name already exists\r\n", REDIS_FAILED},
        {"-NOPERM No permissions to access a key\r\n", REDIS_KEY_REFUSED},
        {"-NOPERM User u has no permissions to run the 'unlink' command\r\n", REDIS_FAILED},
        {"-TRYAGAIN Multiple keys request during rehashing of slot\r\n", REDIS_SPLIT},
        {"$7\r\nMOVED 1\r\n", REDIS_DONE},
    };
    struct arena arena = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_int_equal(redis_reply_verdict(parse(cases[i].reply, &arena)), cases[i].verdict);
    arena_free(&arena);
}

static void a_redirection_may_leave_out_the_host_or_name_an_ipv6_one(void **state)
{
    (void)state;
    struct arena arena = {0};
    struct address target;
    assert_true(redis_reply_target(parse("-ASK 1 :7001\r\n", &arena), "asked", &target, &arena));
    assert_string_equal(target.name, "asked:7001");
    assert_true(redis_reply_target(parse("-MOVED 1 ::1:7002\r\n", &arena), "asked", &target, &arena));
    assert_string_equal(target.name, "[::1]:7002");
    assert_false(redis_reply_target(parse("-MOVED 1 host:0\r\n", &arena), "asked", &target, &arena));
    arena_free(&arena);
}

static void a_slot_map_copes_with_unnamed_nodes_and_refuses_slots_out_of_range(void **state)
{
    (void)state;
    struct arena arena = {0};
    struct error error;
    struct redis_map *map =
        redis_map_of_cluster(parse("*2\r\n"
                                   "*4\r\n:0\r\n:9\r\n*2\r\n$-1\r\n:7000\r\n*2\r\n+r\r\n:7001\r\n"
                                   "*3\r\n:10\r\n:19\r\n*2\r\n+?\r\n:7002\r\n",
                                   &arena),
                             "asked", &error);
    assert_non_null(map);
    assert_int_equal(map->primary_count, 1);
    assert_int_equal(map->member_count, 2);
    assert_string_equal(map->primaries[map->owners[9]].name, "asked:7000");
    assert_int_equal(map->owners[10], REDIS_NO_OWNER);
    redis_map_free(map);
    assert_null(redis_map_of_cluster(parse("*1\r\n*3\r\n:0\r\n:16384\r\n*2\r\n+h\r\n:1\r\n", &arena), "asked",
                                     &error));
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slots_follow_the_hash_tag_rules),
        cmocka_unit_test(errors_are_told_apart_by_their_whole_first_word),
        cmocka_unit_test(a_redirection_may_leave_out_the_host_or_name_an_ipv6_one),
        cmocka_unit_test(a_slot_map_copes_with_unnamed_nodes_and_refuses_slots_out_of_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
