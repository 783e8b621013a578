#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "worker/rules/select_names.h"

static void expect_tables(const char *sql, const char *expected)
{
    AUTO_ARENA(arena);
    struct select_names names = select_names_new(&arena);
    select_names_add(&names, text_from(sql), "d", &arena);
    g_autoptr(GString) found = g_string_new(NULL);
    for (unsigned i = 0; i < names.tables->len; i++) {
        const struct named_table *table = &g_array_index(names.tables, struct named_table, i);
        g_string_append_printf(found, "%s%s.%s=%s", i > 0 ? " " : "", table->database, table->name,
                               table->alias);
    }
    assert_string_equal(found->str, expected);

    /* SQL that is cut short is read to its end, too. */
    for (size_t size = 0; size < strlen(sql); size++)
        select_names_add(&names, (struct text){sql, size}, "d", &arena);
}

static void tables_are_found_at_any_depth(void **state)
{
    (void)state;
    expect_tables("SELECT STRAIGHT_JOIN x, y FROM a PARTITION (p, q) AS b STRAIGHT_JOIN `e``f`.`order`",
                  "d.a=b e`f.order=order");
    expect_tables("SELECT (SELECT x FROM a), y FROM ((b, c) LEFT JOIN e USING (x, y)), f ORDER BY x, y",
                  "d.a=a d.b=b d.c=c d.e=e d.f=f");
    expect_tables("SELECT x FROM a JOIN b ON f(a.x, b.from), LATERAL (SELECT x, y FROM c) l (x, y), e",
                  "d.a=a d.b=b d.c=c d.e=e");
    expect_tables("SELECT x FROM a WHERE x IN (TABLE b) UNION SELECT x FROM c", "d.a=a d.b=b d.c=c");
    expect_tables("SELECT x FROM (WITH a AS (SELECT 1 FROM DUAL) SELECT x FROM a, d.a) b, a c",
                  "d.a=a d.a=c");
}

static void other_words_are_no_tables(void **state)
{
    (void)state;
    expect_tables("SELECT EXTRACT(DAY FROM x), 'FROM b' /* FROM c */ FROM a GROUP BY x, y WITH ROLLUP",
                  "d.a=a");
    expect_tables("SELECT x FROM a FORCE INDEX FOR ORDER BY (i, j), json_table(y, '$' COLUMNS (x INT)) j, b",
                  "d.a=a d.b=b");
    expect_tables("SELECT x FROM (VALUES ROW(1), ROW(2)) v (x)", "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tables_are_found_at_any_depth),
        cmocka_unit_test(other_words_are_no_tables),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
