#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/mysql/definition.h"

static void text_and_names_cannot_end_their_quotes(void **state)
{
    (void)state;
    g_autoptr(GString) sql = g_string_new(NULL);
    sql_append(sql, "%n %t %b %d %% ", "a`; --", "\\' OR 1", TEXT("\0'\xff"), INT64_MIN);
    sql_append_text(sql, TEXT("a\0b"));
    assert_string_equal(sql->str, "`a``; --` '\\\\'' OR 1' X'0027ff' -9223372036854775808 % 'a\\0b'");
}

static void only_known_errors_are_the_fault_of_a_row(void **state)
{
    (void)state;
    assert_int_equal(mysql_failure_classify(1062, "23000"), MYSQL_FAILURE_ROW);
    assert_int_equal(mysql_failure_classify(30001, "45000"), MYSQL_FAILURE_ROW);
    assert_int_equal(mysql_failure_classify(1213, "40001"), MYSQL_FAILURE_CONFLICT);
    assert_int_equal(mysql_failure_classify(2013, "HY000"), MYSQL_FAILURE_CONNECTION);
    assert_int_equal(mysql_failure_classify(1053, "08S01"), MYSQL_FAILURE_CONNECTION);
    assert_int_equal(mysql_failure_classify(1114, "HY000"), MYSQL_FAILURE_OTHER);
    assert_int_equal(mysql_failure_classify(9999, "HY000"), MYSQL_FAILURE_OTHER);
}

static void a_definition_shows_its_foreign_keys_and_expressions(void **state)
{
    (void)state;
    struct mysql_column columns[] = {{.name = "id"},   {.name = "a`b"},  {.name = "Held"},
                                     {.name = "base"}, {.name = "mail"}, {.name = "doc", .type = "longtext"}};
    struct mysql_table table = {
        .database = "shop", .columns = columns, .column_count = G_N_ELEMENTS(columns)};
    struct arena arena = {0};
    mysql_definition_parse(
        "CREATE TABLE `id` (\n"
        "  `id` int NOT NULL,\n"
        "  `a``b` int DEFAULT ((`base` + 1)),\n"
        "  `doc` longtext COLLATE utf8mb4_bin DEFAULT NULL CHECK (json_valid(`doc`)),\n"
        "  PRIMARY KEY (`id`,`a``b` DESC),\n"
        "  UNIQUE KEY `doc` ((lower(`mail`))),\n"
        "  CONSTRAINT `f` FOREIGN KEY (`id`, `a``b`) REFERENCES `other`.`p` (`x`, `y`) ON DELETE SET NULL,\n"
        "  CONSTRAINT `g` FOREIGN KEY (`id`) REFERENCES `q` (`x`) ON DELETE RESTRICT ON UPDATE CASCADE,\n"
        "  CONSTRAINT `c` CHECK ((`held` >= 0))\n"
        ") ENGINE=InnoDB",
        &table, &arena);

    const bool is_in_expression[] = {false, false, true, true, true, false};
    for (size_t i = 0; i < G_N_ELEMENTS(columns); i++)
        assert_int_equal(columns[i].is_in_expression, is_in_expression[i]);
    assert_string_equal(columns[5].type, "json");
    const struct mysql_foreign_key *keys = table.foreign_keys;
    assert_int_equal(table.foreign_key_count, 2);
    assert_string_equal(keys[0].columns.items[1], "a`b");
    assert_string_equal(keys[0].parent_database, "other");
    assert_string_equal(keys[1].parent_database, "shop");
    assert_string_equal(keys[1].parent_table, "q");
    assert_true(keys[0].acts_on_delete && !keys[0].acts_on_update);
    assert_true(!keys[1].acts_on_delete && keys[1].acts_on_update);
    arena_free(&arena);
}

static bool allows_trigger(const char *first, const char *second)
{
    return mysql_grants_allow((struct string_list){(const char *[]){first, second}, 2}, "TRIGGER", "shop_1",
                              "t");
}

static void grants_are_read_as_the_server_applies_them(void **state)
{
    (void)state;
    assert_true(allows_trigger("GRANT ALL PRIVILEGES ON *.* TO `u`@`%`", ""));
    assert_true(allows_trigger("GRANT USAGE ON *.* TO `u`@`%`",
                               "GRANT SELECT, TRIGGER ON `shop\\\\_%`.* TO `u`@`%`"));
    assert_true(allows_trigger("GRANT TRIGGER ON `shop_1`.`t` TO `u`@`%`", ""));
    assert_false(
        allows_trigger("GRANT TRIGGER ON `shop_1`.`u` TO `u`@`%`", "GRANT SELECT ON *.* TO `u`@`%`"));
    assert_false(allows_trigger("GRANT TRIGGER ON `shop\\_2`.* TO `u`@`%`", ""));
    assert_false(
        allows_trigger("GRANT TRIGGER ON *.* TO `u`@`%`", "REVOKE TRIGGER ON `shop_1`.* FROM `u`@`%`"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_and_names_cannot_end_their_quotes),
        cmocka_unit_test(only_known_errors_are_the_fault_of_a_row),
        cmocka_unit_test(a_definition_shows_its_foreign_keys_and_expressions),
        cmocka_unit_test(grants_are_read_as_the_server_applies_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
