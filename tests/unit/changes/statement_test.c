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
        {"CREATE TABLE t (`select` INT COMMENT 'SELECT')", STATEMENT_DEFINITION},
        {"CREATE DEFINER=`a`@`%` VIEW v AS SELECT 1", STATEMENT_DEFINITION},
        {"DROP TRIGGER g", STATEMENT_DEFINITION},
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(statements_are_classified),
        cmocka_unit_test(tables_that_are_only_read_are_no_targets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
