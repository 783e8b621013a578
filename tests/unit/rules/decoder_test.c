#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "common/config/reader.h"
#include "common/log.h"
#include "common/sql/name.h"
#include "worker/rules/decoder.h"
#include "worker/rules/keys.h"

static struct arena arena;
static struct rule_settings settings;
static struct decoder *decoder;
static GArray *effects;
static struct message_facts facts;
static struct error error;

static void configure(const char *yaml)
{
    settings = (struct rule_settings){0};
    if (!config_read("test", text_from(yaml), &rule_settings_section, &settings, &arena, &error))
        fail_msg("%s", error.message);
    decoder = decoder_new(&settings, NULL, NULL, NULL, NULL);
    effects = g_array_new(FALSE, FALSE, sizeof(struct effect));
}

static int tear_down(void **state)
{
    (void)state;
    g_clear_pointer(&decoder, decoder_free);
    g_clear_pointer(&effects, g_array_unref);
    arena_free(&arena);
    return 0;
}

/* Single quotes stand for double ones. */
static enum decode_result decode(const char *json)
{
    struct text value = arena_copy(&arena, text_from(json));
    g_strdelimit((char *)value.data, "'", '"');
    g_array_set_size(effects, 0);
    return decoder_decode(decoder, &(struct decoder_message){.value = value}, &arena, effects, &facts,
                          &error);
}

static const struct effect *effect_at(size_t index)
{
    assert_true(index < effects->len);
    return &g_array_index(effects, struct effect, index);
}

static bool sweep_takes(size_t index, const char *key)
{
    return g_regex_match_simple(arena_copy(&arena, sweep_terms_of(effect_at(index)->field).sure).data, key,
                                G_REGEX_RAW, 0);
}

static bool sweep_reports(size_t index, const char *key)
{
    struct text possible = sweep_terms_of(effect_at(index)->field).possible;
    return !sweep_takes(index, key) && possible.size > 0 &&
           g_regex_match_simple(arena_copy(&arena, possible).data, key, G_REGEX_RAW, 0);
}

static void facts_come_from_each_format(void **state)
{
    (void)state;
    configure("rules: [{table: d.t, keys: 'k:{id}'}]");
    decode("{'op':'c','after':{'id':1},'ts_ms':9,'source':{'db':'d','table':'t','ts_ms':5,'file':'b.7','pos':"
           "44,'gtid':'g:1'}}");
    assert_true(facts.format == MESSAGE_DEBEZIUM && facts.commit_time_ms == 5);
    decode("{'op':'r','after':{'id':1},'source':{'db':'d','table':'t','ts_ms':5}}");
    assert_int_equal(facts.commit_time_ms, 0);
    decode("{'database':'d','table':'t','type':'insert','ts':7,'position':'b.8:55','data':{'id':1}}");
    assert_int_equal(facts.commit_time_ms, 7000);
    decode("{'database':'d','table':'t','type':'INSERT','es':1700000000003,'ts':9,'data':[{'id':'1'}]}");
    assert_true(facts.format == MESSAGE_CANAL && facts.commit_time_ms == 1700000000003);
}

static void a_sweep_takes_only_what_fits(void **state)
{
    (void)state;
    configure(
        "rules: [{table: d.t, keys: ['p:{id}', 'c{slug}', 'm[*]:{slug|md5}'], tags: 'c:{id}', null_as: none,"
        "         copies: 2, columns: {id: int}}]");
    assert_int_equal(decode("{'op':'t','source':{'db':'d','table':'t'}}"), DECODE_DONE);
    assert_true(sweep_takes(0, "p:42") && sweep_takes(0, "p:-1#1") && sweep_takes(0, "p:none"));
    assert_false(sweep_takes(0, "p:42:views") || sweep_takes(0, "p:by-slug:tea") || sweep_takes(0, "p:42\n"));
    assert_true(sweep_takes(1, "cart\n") && sweep_reports(1, "c:with:colons"));
    assert_false(sweep_reports(0, "p:42:views") || sweep_reports(1, "cachewarden:tag:c:1"));
    assert_false(sweep_takes(1, "cachewarden:tag:c:1"));
    assert_true(text_starts_with(effect_at(2)->key, TEXT("m\\[\\*\\]:*")));
    assert_true(sweep_takes(2, "m[*]:900150983cd24fb0d6963f7d28e17f72"));
    assert_false(sweep_takes(2, "m[*]:9001"));
    assert_true(text_is(effect_at(3)->key, "cachewarden:tag:c:*") && sweep_takes(3, "cachewarden:tag:c:1"));
}

static void separators_make_a_key_doubtful_unless_its_type_has_them(void **state)
{
    (void)state;
    configure("rules: [{table: d.t, keys: ['u_{name}', 's-{name}', 'a:{at}', 'd:{at|date:%Y/%m %T}', "
              "'b:{raw}', 'f:{ratio}'],"
              "         columns: {at: datetime(3), raw: binary(4), ratio: double}},"
              "        {table: d.t, keys: 'all:{name}', on_truncate: sweep_all},"
              "        {table: d.t, tags: 'city:{name}'}]");
    assert_int_equal(decode("{'op':'t','source':{'db':'d','table':'t'}}"), DECODE_DONE);
    assert_true(sweep_takes(0, "u_ann-lee") && sweep_reports(0, "u_ann_cart") &&
                sweep_reports(0, "u_ann:cart"));
    assert_true(sweep_takes(1, "s-651aed08-390f-4893-b2f1-36923e7b7400") && sweep_takes(1, "s--7"));
    assert_true(sweep_reports(1, "s-7-views"));
    assert_true(sweep_takes(2, "a:2023-03-23 14:30:05.120") && sweep_takes(3, "d:2023/03 14:30:05"));
    assert_false(sweep_takes(2, "a:2023-03-23 14:30:05:views") || sweep_takes(3, "d:2023/03 14:30:05:1"));
    assert_true(sweep_takes(4, "b:\x01::\xfe") && sweep_reports(4, "b:1:up"));
    assert_true(sweep_takes(5, "f:-1.5e-20") && !sweep_takes(5, "f:total"));
    assert_true(sweep_takes(6, "all:https://shop.example/tea"));
    assert_true(sweep_takes(7, "cachewarden:tag:city:fr:paris"));

    assert_int_equal(decode("{'database':'d','type':'database-drop','sql':'DROP DATABASE d'}"), DECODE_DONE);
    assert_true(sweep_takes(2, "a:2023-03-23 14:30:05.120") && !sweep_takes(5, "f:total"));
}

static void a_changed_schema_is_read_again(void **state)
{
    (void)state;
    configure("rules: [{table: d.t, keys: '{v}'}]");
    const char *const fields[] = {"'type':'int32'", "'name':'io.debezium.time.Date'"};
    const char *const keys[] = {"1", "1970-01-02"};
    for (int round = 0; round < 6; round++) {
        int which = round / 2 % 2;
        decode(arena_format(&arena,
                            "{'schema':{'fields':[{'field':'after','fields':[{%s,'field':'v'}]}]},"
                            "'payload':{'op':'c','after':{'v':1},'source':{'db':'d','table':'t'}}}",
                            fields[which]));
        assert_true(text_is(effect_at(0)->key, keys[which]));
    }
    assert_int_equal(decode("{'schema':{'fields':[tru]},'payload':{'op':'t','source':{}}}"), DECODE_FAULTY);
}

static void a_message_has_a_limit_of_keys(void **state)
{
    (void)state;
    configure("rules: [{table: d.t, keys: '{id}:{@copy}', copies: 1000}]");
    GString *rows = g_string_new("{'database':'d','table':'t','type':'INSERT','data':[{'id':'0'}");
    for (int id = 1; id <= 1000; id++)
        g_string_append_printf(rows, ",{'id':'%d'}", id);
    assert_int_equal(decode(g_string_append(rows, "]}")->str), DECODE_FAULTY);
    assert_int_equal(effects->len, MESSAGE_MOST_EFFECTS);
    assert_non_null(strstr(error.message, "limit of 1000000 keys"));
    g_string_free(rows, TRUE);
}

static GString *list_effects(struct text value, struct effect_cursor *cursor, size_t *pieces)
{
    GString *listed = g_string_new("");
    do {
        struct arena keys = {0};
        assert_int_equal(decoder_decode(decoder, &(struct decoder_message){.value = value, .cursor = cursor},
                                        &keys, g_array_set_size(effects, 0), &facts, &error),
                         DECODE_DONE);
        assert_true(!cursor || keys.reserved + effects->len * sizeof(struct effect) < (size_t)2 << 20);
        for (size_t i = 0; i < effects->len; i++)
            g_string_append_printf(listed, "%.*s %.*s\n", TEXT_FORMAT(effect_at(i)->key),
                                   (int)effect_at(i)->field.size,
                                   effect_at(i)->field.data ? effect_at(i)->field.data : "");
        arena_free(&keys);
        ++*pieces;
    } while (cursor && cursor->is_unfinished);
    return listed;
}

static void assert_pieces_make_the_whole(GString *message)
{
    size_t wholes = 0, pieces = 0;
    struct text value = text_from(g_strdelimit(message->str, "'", '"'));
    g_autoptr(GString) whole = list_effects(value, NULL, &wholes);
    g_autoptr(GString) joined = list_effects(value, &(struct effect_cursor){0}, &pieces);
    assert_true(wholes == 1 && pieces > 2 && g_string_equal(whole, joined));
    g_string_free(message, TRUE);
}

static void pieces_are_small_and_list_each_effect_once(void **state)
{
    (void)state;
    configure("rules: [{table: d.t, keys: ['a:{id}', 'b:{@copy}:{text}'], tags: 't:{id}', copies: 97},"
              "        {table: d.t, hash_fields: [{key: 'h:{id}', field: '{text|md5}'}], copies: 3}]");
    g_autoptr(GRand) random = g_rand_new_with_seed(7);
    g_autoptr(GString) old = g_string_new("");
    GString *rows = g_string_new("{'database':'d','table':'t','type':'UPDATE','data':[");
    for (int id = 0; id < 200; id++) {
        int width = id == 50 ? 60000 : g_rand_int_range(random, 1, 200);
        g_string_append_printf(rows, "%s{'id':'%d','text':'%0*d'}", id ? "," : "", id, width, id);
        g_string_append_printf(old, "%s{%s}", id ? "," : "",
                               g_rand_boolean(random) ? "'text':'old'" : "'text':null");
    }
    g_string_append_printf(rows, "],'old':[%s]}", old->str);
    assert_pieces_make_the_whole(rows);

    GString *keys = g_string_new("{'tags':['t'],'keys':['k'");
    for (int id = 0; id < 70000; id++)
        g_string_append_printf(keys, ",'k%d'", id);
    assert_pieces_make_the_whole(g_string_append(keys, "]}"));
}

static void pieces_list_each_reading_once(void **state)
{
    (void)state;
    configure("rules: [{table: d.t, keys: ['a:{id}:{price}', 'b:{id}'], copies: 1000}]");
    assert_pieces_make_the_whole(
        g_string_new("{'op':'u','source':{'db':'d','table':'t'},"
                     "'before':{'id':1,'price':'BOI='},'after':{'id':1,'price':'BOM='}}"));
}

static void a_statement_that_drops_many_tables_comes_in_pieces(void **state)
{
    (void)state;
    configure("rules: [{table: d.t*, keys: ['all:{@table}', 'one:{@table}:{id}'], copies: 1000},"
              "        {table: d.t*, keys: 'kept:{id}', on_truncate: report}]");
    GString *drop =
        g_string_new("{'database':'d','table':'t0','type':'ERASE','isDdl':true,'sql':'DROP TABLE t0");
    for (int table = 1; table < 100; table++)
        g_string_append_printf(drop, ", t%d", table);
    assert_pieces_make_the_whole(g_string_append(drop, "'}"));
}

static void rules_have_distinct_names_and_known_tables(void **state)
{
    (void)state;
    configure("rules:\n"
              "- {table: shop.a, keys: k, cache_aside: true}\n"
              "- {table: shop.a, keys: k}\n"
              "- {table: shop.aside, keys: k, cache_aside: true}\n"
              "- {table: shop_*.orders_*, keys: k, exclude_tables: '*_log', name: orders}\n");
    assert_string_equal(rules_name(&settings, 0), "shop.a");
    assert_string_equal(rules_cover_table(&settings, "SHOP", "a"), "shop.a#2");
    assert_string_equal(rules_cover_table(&settings, "*_1", "*_7"), "orders");
    assert_null(rules_cover_table(&settings, "shop", "aside"));
    assert_null(rules_cover_table(&settings, "shop_1", "orders_log"));
    assert_null(rules_cover_table(&settings, "shop_*", "users_*"));
}

static void spell(unsigned number, const char *alphabet, char *out)
{
    for (size_t base = strlen(alphabet); number > 0; number = (number - 1) / base)
        *out++ = alphabet[(number - 1) % base];
    *out = '\0';
}

/* Every pattern of up to four characters, against GLib's matcher and a search for a common name. */
static void patterns_agree_with_brute_force(void **state)
{
    (void)state;
    enum { PATTERNS = 121, NAMES = 127 };
    static char patterns[PATTERNS][8];
    static bool matches[PATTERNS][NAMES];
    for (unsigned pattern = 0; pattern < PATTERNS; pattern++) {
        spell(pattern, "ab*", patterns[pattern]);
        for (unsigned number = 0; number < NAMES; number++) {
            char name[8];
            spell(number, "ab", name);
            matches[pattern][number] = g_pattern_match_simple(patterns[pattern], name);
            assert_int_equal(name_matches(text_from(patterns[pattern]), text_from(name)),
                             matches[pattern][number]);
        }
    }
    for (unsigned pair = 0; pair < PATTERNS * PATTERNS; pair++) {
        unsigned left = pair / PATTERNS;
        unsigned right = pair % PATTERNS;
        bool overlap = false;
        for (unsigned number = 0; number < NAMES; number++)
            overlap |= matches[left][number] && matches[right][number];
        assert_int_equal(name_patterns_overlap(text_from(patterns[left]), text_from(patterns[right])),
                         overlap);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(facts_come_from_each_format, tear_down),
        cmocka_unit_test_teardown(a_sweep_takes_only_what_fits, tear_down),
        cmocka_unit_test_teardown(separators_make_a_key_doubtful_unless_its_type_has_them, tear_down),
        cmocka_unit_test_teardown(a_changed_schema_is_read_again, tear_down),
        cmocka_unit_test_teardown(a_message_has_a_limit_of_keys, tear_down),
        cmocka_unit_test_teardown(pieces_are_small_and_list_each_effect_once, tear_down),
        cmocka_unit_test_teardown(pieces_list_each_reading_once, tear_down),
        cmocka_unit_test_teardown(a_statement_that_drops_many_tables_comes_in_pieces, tear_down),
        cmocka_unit_test_teardown(rules_have_distinct_names_and_known_tables, tear_down),
        cmocka_unit_test(patterns_agree_with_brute_force),
    };
    log_configure(LOG_LEVEL_NONE, LOG_FORMAT_PLAIN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
