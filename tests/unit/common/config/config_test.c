#include <glib.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "common/config/reader.h"
#include "common/config/url.h"
#include "common/config/value.h"

struct sample {
    const char *name;
    bool is_on;
    int64_t count, wait_ms, size;
    double share;
    int colour;
    struct string_list list;
    struct string_map map;
};

static const char *const colours[] = {"red", "green", NULL};
static const struct setting settings[] = {
    {SETTING("name", SETTING_STRING, struct sample, name)},
    {SETTING("on", SETTING_BOOL, struct sample, is_on)},
    {SETTING("count", SETTING_INTEGER, struct sample, count), .least = "2"},
    {SETTING("wait", SETTING_DURATION, struct sample, wait_ms), .fallback = "1s", .most = "7d"},
    {SETTING("size", SETTING_SIZE, struct sample, size)},
    {SETTING("share", SETTING_NUMBER, struct sample, share)},
    {SETTING("colour", SETTING_CHOICE, struct sample, colour), .choices = colours},
    {SETTING("list", SETTING_STRING_LIST, struct sample, list)},
    {SETTING("map", SETTING_STRING_MAP, struct sample, map)},
    {0},
};
static const struct setting_section section = {sizeof(struct sample), settings, NULL};

static struct arena arena;
static struct error error;

static struct sample parse(const char *yaml)
{
    struct sample sample = {0};
    if (!config_read("f", text_from(yaml), &section, &sample, &arena, &error))
        fail_msg("%s: %s", yaml, error.message);
    return sample;
}

static void assert_refused(const char *yaml, const char *start)
{
    struct sample sample = {0};
    if (config_read("f", text_from(yaml), &section, &sample, &arena, &error))
        fail_msg("accepted: %.100s", yaml);
    if (!g_str_has_prefix(error.message, start))
        fail_msg("got \"%s\", not \"%s\"", error.message, start);
}

static void values_mean_what_people_mean(void **state)
{
    (void)state;
    assert_true(parse("on: Yes").is_on && parse("on: TRUE").is_on && parse("on: 'on'").is_on);
    assert_false(parse("on: No").is_on || parse("on: off").is_on);
    assert_int_equal(parse("wait: 1.5s").wait_ms, 1500);
    assert_int_equal(parse("wait: 1h 30m").wait_ms, 5400000);
    assert_int_equal(parse("wait: 10 Minutes").wait_ms, 600000);
    assert_int_equal(parse("wait: 0").wait_ms, 0);
    assert_int_equal(parse("wait: 0.1ms").wait_ms, 1);
    assert_int_equal(parse("size: 64MB").size, 64 << 20);
    assert_int_equal(parse("size: 1.5 GiB").size, 3 << 29);
    assert_int_equal(parse("count: 100_000").count, 100000);
    assert_int_equal(parse("count: 010").count, 10);
    assert_float_equal(parse("share: 1%").share, 0.01, 1e-9);
    assert_int_equal(parse("colour: GREEN").colour, 1);
    assert_string_equal(parse("name: 1.10").name, "1.10");
    assert_string_equal(parse("name: 'null'").name, "null");
    assert_string_equal(parse("list: alone").list.items[0], "alone");
    assert_string_equal(parse("name: &a b\nmap: {k: *a}").map.values[0], "b");
}

static void what_is_left_out_has_its_default(void **state)
{
    (void)state;
    const char *const files[] = {"", "# nothing\n", "wait:\ncount: ~\nname: null\n"};
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        struct sample sample = parse(files[i]);
        assert_int_equal(sample.wait_ms, 1000);
        assert_true(sample.count == SETTING_UNSET);
        assert_null(sample.name);
    }
}

static void a_doubtful_value_is_refused(void **state)
{
    (void)state;
    const char *const durations[] = {"5", "-1s", "1,5s", "1e3s", "1..2s",
                                     "s", "''",  "1s5",  "0x1s", "1 month"};
    for (size_t i = 0; i < G_N_ELEMENTS(durations); i++)
        assert_refused(arena_format(&arena, "\r\nwait: %s\r\n", durations[i]), "f:2: wait: \"");
    assert_refused("wait: 8d", "f:1: wait: 8d is too large: the most is 7d");
    assert_refused("wait: 99999999999999999999999d", "f:1: wait: 9");
    assert_refused("count: 1", "f:1: count: 1 is too small");
    assert_refused("count: 1,000", "f:1: count: \"1,000\" is not a whole number");
    assert_refused("size: 64", "f:1: size: \"64\" is not a size");
    assert_refused("share: nan", "f:1: share: \"nan\" is not a number");
    assert_refused("on: maybe", "f:1: on: \"maybe\" is neither");
    assert_refused("colour: gren", "f:1: colour: \"gren\" is not one of red, green; did you mean \"green\"?");
    assert_refused("name: \"a\\0b\"", "f:1: name: a value cannot contain a NUL");
    assert_refused("name: {id}", "f:1: name: expected a single value");
}

static void only_a_near_miss_is_suggested(void **state)
{
    (void)state;
    static const char *const names[] = {"keys", "lower", "url", "createdAt", "second_delete_after", NULL};
    static const char *const slips[][2] = {{"key", "keys"},        {"kyes", "keys"},
                                           {"uri", "url"},         {"created_at", "createdAt"},
                                           {"lowercase", "lower"}, {"second_delete", "second_delete_after"}};
    for (size_t i = 0; i < G_N_ELEMENTS(slips); i++)
        assert_string_equal(value_nearest(slips[i][0], names), slips[i][1]);
    static const char *const strangers[] = {"bool", "redis", "", "e", "host"};
    for (size_t i = 0; i < G_N_ELEMENTS(strangers); i++)
        assert_null(value_nearest(strangers[i], names));
    assert_refused("redis: a", "f:1: unknown setting \"redis\"; the settings here are ");
}

static void a_bad_shape_is_refused_with_its_line(void **state)
{
    (void)state;
    assert_refused("Name: a", "f:1: unknown setting \"Name\"; did you mean \"name\"?");
    assert_refused("name: a\n\nname: b", "f:3: \"name\" is repeated; it was set on line 1");
    assert_refused("map:\n  a: 1\n  a: 2", "f:3: map: \"a\" is repeated");
    assert_refused("list:\n  - a\n\t- b", "f:3: this line is indented with a tab");
    assert_refused("on: yes\nname: caf\xe9 noir", "f:2: invalid");
    assert_refused("name: a\n---\nname: b", "f:3: a second YAML document");
    assert_refused("list: &a [*a]", "f:1: list: expected a single value");
    g_autofree char *brackets = g_strnfill(1000000, '[');
    assert_refused(brackets, "f:1: nested more than 32 deep");
}

static void a_variable_is_text_and_is_expanded_once(void **state)
{
    (void)state;
    g_setenv("CONFIG_TEST", "a: #${HOME}\n", TRUE);
    assert_string_equal(parse("name: <${CONFIG_TEST}>").name, "<a: #${HOME}\n>");
    assert_string_equal(parse("name: $${CONFIG_TEST} $x").name, "${CONFIG_TEST} $x");
    assert_refused("name: ${CONFIG_TEST_UNSET}",
                   "f:1: name: the environment variable CONFIG_TEST_UNSET is not");
    assert_refused("name: ${A:-b}", "f:1: name: write a variable as ${NAME}");
}

static void a_time_is_an_age_or_has_a_zone(void **state)
{
    (void)state;
    int64_t time_ms;
    assert_true(value_parse_time("10m", 1000000, &time_ms, &error));
    assert_int_equal(time_ms, 400000);
    assert_true(value_parse_time("1970-01-01T01:00:01.5+01:00", 0, &time_ms, &error));
    assert_int_equal(time_ms, 1500);
    assert_false(value_parse_time("2026-03-01T08:00:00", 0, &time_ms, &error));
}

static void a_url_takes_any_password(void **state)
{
    (void)state;
    struct url url;
    assert_true(url_parse("MySQL://me:p@ss:/?#%25 x@[::1]/shop", 3306, NULL, &url, &arena, &error));
    assert_string_equal(url.scheme, "mysql");
    assert_string_equal(url.user, "me");
    assert_string_equal(url.password, "p@ss:/?#% x");
    assert_string_equal(url.address.name, "[::1]:3306");
    assert_string_equal(url.path, "shop");
    const char *const bad[] = {"me:zq7@host",  "x://me:zq7@",      "x://me:zq7",
                               "x://:zq7@a,b", "x://:zq7@a:70000", "x://a?password=zq7"};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        assert_false(url_parse(bad[i], 1, NULL, &url, &arena, &error));
        assert_null(strstr(error.message, "zq7"));
    }
}

static const char *read_secret_file(struct text content)
{
    g_autofree char *path = NULL;
    close(g_file_open_tmp(NULL, &path, NULL));
    assert_true(g_file_set_contents(path, content.data, (gssize)content.size, NULL));
    const char *secret = config_read_secret(path, &arena, &error);
    unlink(path);
    return secret;
}

static void a_password_file_holds_one_line(void **state)
{
    (void)state;
    assert_string_equal(read_secret_file(TEXT("\xEF\xBB\xBF pw%41 \r\n\r\n")), " pw%41 ");
    assert_null(read_secret_file(TEXT("\xFF\xFEp\0w\0")));
    assert_non_null(strstr(error.message, "saved as UTF-8"));
    assert_null(read_secret_file(TEXT("user\npassword\n")));
}

static void assert_current_password(const char *file, const char *expected)
{
    g_autofree char *password = config_current_password(file, "loaded");
    assert_string_equal(password, expected);
}

static void the_current_password_is_the_files_while_it_can_be_read(void **state)
{
    (void)state;
    g_autofree char *path = NULL;
    close(g_file_open_tmp(NULL, &path, NULL));
    assert_true(g_file_set_contents(path, "rotated\n", -1, NULL));
    assert_current_password(path, "rotated");
    assert_true(g_file_set_contents(path, "two\nlines\n", -1, NULL));
    assert_current_password(path, "loaded");
    unlink(path);
    assert_current_password(path, "loaded");
    assert_int_equal(mkfifo(path, 0600), 0); /* opening it would block */
    assert_current_password(path, "loaded");
    unlink(path);
    assert_current_password(NULL, "loaded");
    assert_null(config_current_password(NULL, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_mean_what_people_mean),
        cmocka_unit_test(what_is_left_out_has_its_default),
        cmocka_unit_test(a_doubtful_value_is_refused),
        cmocka_unit_test(only_a_near_miss_is_suggested),
        cmocka_unit_test(a_bad_shape_is_refused_with_its_line),
        cmocka_unit_test(a_variable_is_text_and_is_expanded_once),
        cmocka_unit_test(a_time_is_an_age_or_has_a_zone),
        cmocka_unit_test(a_url_takes_any_password),
        cmocka_unit_test(a_password_file_holds_one_line),
        cmocka_unit_test(the_current_password_is_the_files_while_it_can_be_read),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failures;
}
