#include "common/mysql/request.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const struct mysql_server plain = {0}, galera = {.is_galera = true},
                                 proxied = {.is_behind_proxysql = true};

static struct mysql_request assert_sent_as(const char *sql, const struct mysql_server *server,
                                           bool is_in_transaction, bool needs_primary, const char *expected)
{
    g_autoptr(GString) buffer = g_string_new(NULL);
    struct mysql_request request =
        mysql_request_plan(text_from(sql), server, is_in_transaction, needs_primary, buffer);
    g_autofree char *sent = g_strndup(request.sql.data, request.sql.size);
    assert_string_equal(sent, expected);
    request.sql = (struct text){0};
    return request;
}

static void the_primary_is_checked_after_a_request_outside_a_transaction(void **state)
{
    (void)state;
    assert_true(
        assert_sent_as("SELECT 1 -- one", &plain, false, true, "SELECT 1 -- one\n; " MYSQL_SQL_CHECK_WRITABLE)
            .has_suffix);
    assert_sent_as("DO 0;\n", &plain, false, true, "DO 0\n; " MYSQL_SQL_CHECK_WRITABLE);
    assert_false(assert_sent_as("SELECT 1", &plain, false, false, "SELECT 1").checks_writable);
    assert_false(assert_sent_as("SELECT 1", &plain, true, true, "SELECT 1").checks_writable);
}

static void only_the_ends_of_a_request_begin_or_end_a_transaction(void **state)
{
    (void)state;
    assert_true(
        assert_sent_as(MYSQL_SQL_BEGIN "; DO 0", &plain, false, true, MYSQL_SQL_BEGIN "; DO 0").begins);
    assert_true(assert_sent_as("DO 0; ROLLBACK", &plain, true, true, "DO 0; ROLLBACK").rolls_back);
    const char *const inside[] = {"ROLLBACK TO SAVEPOINT other", "DO 'ROLLBACK'", "DO '" MYSQL_SQL_BEGIN "'"};
    for (size_t i = 0; i < G_N_ELEMENTS(inside); i++) {
        struct mysql_request request = assert_sent_as(inside[i], &plain, true, true, inside[i]);
        assert_false(request.begins || request.commits || request.rolls_back);
    }
}

static void galera_gets_its_commit_apart(void **state)
{
    (void)state;
    struct mysql_request request = assert_sent_as(MYSQL_SQL_COMMIT, &plain, true, true, MYSQL_SQL_COMMIT);
    assert_true(request.commits && !request.commits_apart);
    request = assert_sent_as(MYSQL_SQL_COMMIT, &galera, true, true,
                             MYSQL_SQL_CHECK_WRITABLE "; RELEASE SAVEPOINT cachewarden_transaction");
    assert_true(request.commits && request.commits_apart);
}

static void proxysql_sees_no_request_start_with_a_read(void **state)
{
    (void)state;
    assert_true(assert_sent_as("\n select 1", &proxied, true, true, "DO 0; select 1").has_prefix);
    assert_sent_as("(SELECT 1)", &proxied, false, false, "DO 0; (SELECT 1)");
    const char *insert = "INSERT INTO t SELECT 1 FROM DUAL WHERE ROW_COUNT()=0";
    assert_false(assert_sent_as(insert, &proxied, true, true, insert).has_prefix);
}

static struct mysql_server describe(const char *name, const char *value)
{
    struct text cells[] = {TEXT("version"), TEXT("12.0.2-MariaDB-log"), text_from(name), text_from(value)};
    return mysql_server_describe(&(struct mysql_result){0},
                                 &(struct mysql_result){.row_count = 2, .column_count = 2, .cells = cells});
}

static void a_server_is_known_by_its_variables(void **state)
{
    (void)state;
    assert_int_equal(describe("read_only", "OFF").version, 120002);
    assert_false(describe("read_only", "OFF").is_read_only);
    assert_true(describe("read_only", "NO_LOCK_NO_ADMIN").is_read_only);
    assert_true(describe("innodb_read_only", "ON").is_read_only);
    assert_false(describe("group_replication_group_name", "").is_cluster_member);
    assert_true(describe("group_replication_group_name", "0a3b-11").is_cluster_member);
    struct mysql_server one = describe("server_uuid", "a"), other = describe("server_uuid", "b");
    assert_true(mysql_server_is_same(&one, &one));
    assert_false(mysql_server_is_same(&one, &other));
    one = describe("port", "3306");
    other = describe("port", "3307");
    assert_false(mysql_server_is_same(&one, &other));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_primary_is_checked_after_a_request_outside_a_transaction),
        cmocka_unit_test(only_the_ends_of_a_request_begin_or_end_a_transaction),
        cmocka_unit_test(galera_gets_its_commit_apart),
        cmocka_unit_test(proxysql_sees_no_request_start_with_a_read),
        cmocka_unit_test(a_server_is_known_by_its_variables),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
