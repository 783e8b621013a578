#include <glib.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <unistd.h>

#include <cmocka.h>

#include "common/json/json.h"
#include "common/json/reader.h"

/* `expected` lists each message as "line:text|", and each fault as "line!|". */
static void assert_split(const char *input, enum json_split split, const char *expected)
{
    char *path;
    int fd = g_file_open_tmp(NULL, &path, NULL);
    assert_int_equal(write(fd, input, strlen(input)), strlen(input));
    close(fd);
    struct error error;
    struct json_reader *reader = json_reader_open(path, split, &error);
    unlink(path);
    g_free(path);

    GString *found = g_string_new("");
    struct json_message message;
    for (enum json_read read; (read = json_reader_next(reader, &message, &error)) != JSON_READ_END;) {
        if (read == JSON_READ_FAULT)
            g_string_append_printf(found, "%zu!|", message.line);
        else
            g_string_append_printf(found, "%zu:%.*s|", message.line, TEXT_FORMAT(message.text));
    }
    assert_string_equal(found->str, expected);
    g_string_free(found, TRUE);
    json_reader_close(reader);
}

static void layouts_give_the_same_messages(void **state)
{
    (void)state;
    assert_split("", JSON_SPLIT_VALUES, "");
    assert_split("\xEF\xBB\xBF{\"a\":1}\r\n\r\n  \n[\"}\\\"\\\\\"]{} \n ", JSON_SPLIT_VALUES,
                 "1:{\"a\":1}|4:[\"}\\\"\\\\\"]|4:{}|");
    assert_split("/* a\n * header */\n{\n\"a\": [\n{}\n]\n}\n{}", JSON_SPLIT_VALUES,
                 "3:{\n\"a\": [\n{}\n]\n}|8:{}|");
    assert_split("product:1\r\n{user1}:cart\n\"quoted\"\n/*", JSON_SPLIT_VALUES,
                 "1:product:1|2:{user1}:cart|3:\"quoted\"|4:/*|");
    assert_split("\t{}\r\n\n{}\t{\n", JSON_SPLIT_LINES, "1:\t{}|3:{}\t{|");
}

static void a_broken_message_costs_no_neighbour(void **state)
{
    (void)state;
    const char *broken[] = {"{\"a\":\"cut", "{\"a\":",  "{\"a\":1,",
                            "{\"a\":[",     "{\"a\":1", "{\n  \"a\": \"x\n}"};
    for (size_t i = 0; i < G_N_ELEMENTS(broken); i++) {
        int next = strchr(broken[i], '\n') ? 4 : 2;
        char *input = g_strdup_printf("%s\n{\"b\":2}\n{\"c\":3}\n", broken[i]);
        char *expected = g_strdup_printf("1:%s|%d:{\"b\":2}|%d:{\"c\":3}|", broken[i], next, next + 1);
        assert_split(input, JSON_SPLIT_VALUES, expected);
        g_free(input);
        g_free(expected);
    }
}

static void messages_may_straddle_reads(void **state)
{
    (void)state;
    GString *input = g_string_new("");
    GString *expected = g_string_new("");
    for (int line = 1; line <= 3000; line++) {
        char *filler = g_strnfill(line == 1500 ? 300000 : (size_t)line % 97 * 2, '\\');
        g_string_append_printf(input, "[\"%s\"]\n", filler);
        g_string_append_printf(expected, "%d:[\"%s\"]|", line, filler);
        g_free(filler);
    }
    assert_split(input->str, JSON_SPLIT_VALUES, expected->str);
    g_string_free(input, TRUE);
    g_string_free(expected, TRUE);
}

static void an_oversized_message_is_skipped(void **state)
{
    (void)state;
    char *filler = g_strnfill(JSON_MAX_BYTES + 200000, 'x');
    char *input = g_strconcat("[\"", filler, "\",\n 1\n]\n{}", NULL);
    assert_split(input, JSON_SPLIT_VALUES, "1!|4:{}|");
    g_free(filler);
    g_free(input);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layouts_give_the_same_messages),
        cmocka_unit_test(a_broken_message_costs_no_neighbour),
        cmocka_unit_test(messages_may_straddle_reads),
        cmocka_unit_test(an_oversized_message_is_skipped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
