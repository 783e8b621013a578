#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <glib.h>

#include "worker/changes/statement.h"

static void statements_are_classified(void **state)
{
    (void)state;
    static const struct {
        const char *sql;
        enum statement_kind kind;
    } cases[] = {
        {"BEGIN", STATEMENT_BEGIN},
        {"", STATEMENT_OTHER},
        {"COMMIT", STATEMENT_OTHER},
        {"ANALYZE TABLE t", STATEMENT_OTHER},
        {"XA START X'61',X'',1", STATEMENT_XA_START},
        {"XA END X'61',X'',1", STATEMENT_XA_END},
        {"XA ROLLBACK X'61',X'',1", STATEMENT_XA_ROLLBACK},
        {"/* DROP */ -- note\nupdate t set a = 1", STATEMENT_WRITE},
        {"/*!40000 REPLACE t VALUES (1) */", STATEMENT_WRITE},
        {"SET STATEMENT max_statement_time = 1 FOR DELETE FROM t", STATEMENT_WRITE},
        {"ANALYZE FORMAT=JSON DELETE FROM t", STATEMENT_WRITE},
        {"CREATE OR REPLACE TABLE t AS SELECT 1", STATEMENT_WRITE},
        {"CREATE TABLE t (`select` INT COMMENT 'SELECT')", STATEMENT_OTHER},
        {"CREATE DEFINER=`a`@`%` VIEW v AS SELECT 1", STATEMENT_OTHER},
        {"CREATE TEMPORARY TABLE t SELECT f()", STATEMENT_WRITE},
        {"CREATE TABLE t AS VALUES ROW(f())", STATEMENT_WRITE},
        {"CREATE TABLE t (a INT) PARTITION BY LIST (a) (PARTITION p VALUES IN (1))", STATEMENT_OTHER},
        {"DROP TRIGGER g", STATEMENT_OTHER},
        {"GRANT SELECT ON t TO u", STATEMENT_GRANT},
        {"SELECT `shop`.`f`()", STATEMENT_CALL},
    };
    struct text xid;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        if (statement_classify(text_from(cases[i].sql), &xid) != cases[i].kind)
            fail_msg("%s", cases[i].sql);
    }
    assert_int_equal(statement_classify(TEXT("XA COMMIT X'61',X'',1"), &xid), STATEMENT_XA_COMMIT);
    assert_true(text_is(xid, "X'61',X'',1"));
}

static void list_target(void *found, struct text database, struct text table)
{
    g_string_append_printf(found, " %.*s.%.*s", TEXT_FORMAT(database), TEXT_FORMAT(table));
}

static void assert_targets(const char *sql, const char *expected)
{
    g_autoptr(GString) found = g_string_new("");
    statement_visit_targets(text_from(sql), TEXT("d"), list_target, found);
    assert_string_equal(found->str + 1, expected);
}

static void tables_that_are_only_read_are_no_targets(void **state)
{
    (void)state;
    assert_targets("INSERT INTO a (x) SELECT x FROM b", "d.a");
    assert_targets("INSERT IGNORE `e`.`a``b` VALUES (1)", "e.a`b");
    assert_targets("DELETE FROM a WHERE x IN (SELECT x FROM b)", "d.a");
    assert_targets("UPDATE (a, e.b) SET x = (SELECT x FROM c)", "d.a e.b");
}

static void a_name_is_a_target_only_where_a_table_can_stand(void **state)
{
    (void)state;
    assert_targets("LOAD DATA LOCAL INFILE 'f' REPLACE INTO TABLE a FIELDS TERMINATED BY ',' (x, y)", "d.a");
    assert_targets("CREATE OR REPLACE TABLE IF NOT EXISTS a ENGINE = InnoDB SELECT 1", "d.a");
    assert_targets("DELETE FROM a PARTITION (p, q) ORDER BY x, y LIMIT 1", "d.a");
    assert_targets("DELETE x, y FROM a x STRAIGHT_JOIN b AS y", "d.a d.b");
    assert_targets("DELETE FROM x.*, y USING (a x, b y)", "d.a d.b");
    assert_targets("DELETE quick FROM a quick JOIN b USING (x)", "d.a d.b");
    assert_targets("UPDATE a USE INDEX FOR ORDER BY (i) USE KEY FOR JOIN (j), b SET x = 1, y = 2", "d.a d.b");
    assert_targets("UPDATE a JOIN b ON a.set = @where JOIN c SET x = 1", "d.a d.b d.c");
    assert_targets("UPDATE ((SELECT x FROM c) ORDER BY x) s, a SET x = 1", "d.a");
    assert_targets("WITH w AS (SELECT x FROM c) UPDATE a SET x = 1", "d.a");
    static const char *const unsure[] = {"UPDATE { OJ a LEFT JOIN b ON x } SET x = 1",
                                         "UPDATE a JOIN b ON x = 1.0JOIN c SET x = 1",
                                         "UPDATE a JOIN b ON a.for JOIN c SET x = 1", "DELETE", "LOAD"};
    g_autoptr(GString) found = g_string_new("");
    for (size_t i = 0; i < G_N_ELEMENTS(unsure); i++)
        assert_false(statement_visit_targets(text_from(unsure[i]), TEXT("d"), list_target, found));
}

static void only_the_servers_own_functions_are_harmless(void **state)
{
    (void)state;
    static const char *const harmless[] = {
        "INSERT INTO mysql.rds_heartbeat2(id, value) values (1,1) ON DUPLICATE KEY UPDATE value = 1",
        "UPDATE t SET a = NOW(6), b = 'f()' WHERE c IN (1) /* f() */"};
    static const char *const calls[] = {"INSERT t VALUES (f())",
                                        "INSERT t SET a = f ()",
                                        "INSERT t (a) SELECT `f`/**/()",
                                        "INSERT t (SELECT f())",
                                        "INSERT t VALUE (f())",
                                        "LOAD DATA INFILE 'f' INTO TABLE t SET a = f()",
                                        "UPDATE t SET a = d.now()",
                                        "DELETE FROM t WHERE `now`()",
                                        "UPDATE t SET a = /*!50000 f*/()",
                                        "UPDATE t SET a = '\\', b = f(), c = ''"};
    for (size_t i = 0; i < G_N_ELEMENTS(harmless); i++)
        assert_false(statement_may_call_function(text_from(harmless[i])));
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++) {
        if (!statement_may_call_function(text_from(calls[i])))
            fail_msg("%s", calls[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(statements_are_classified),
        cmocka_unit_test(tables_that_are_only_read_are_no_targets),
        cmocka_unit_test(a_name_is_a_target_only_where_a_table_can_stand),
        cmocka_unit_test(only_the_servers_own_functions_are_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
