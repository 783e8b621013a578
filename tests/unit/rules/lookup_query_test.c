#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "worker/rules/lookup_query.h"

/* `expected` is the placeholder whose values share a statement, or "" for none. */
static void assert_batches(const char *source, const char *expected)
{
    struct arena arena = {0};
    struct error error;
    struct lookup_query query = {0};
    if (!lookup_query_compile(source, &(struct template_columns){0}, &query, &arena, &error))
        fail_msg("%s: %s", source, error.message);
    struct text name =
        query.batched_part == LOOKUP_UNBATCHED ? TEXT("") : query.sql.parts[query.batched_part].text;
    if (!text_is(name, expected))
        fail_msg("%s batches {%.*s}", source, TEXT_FORMAT(name));
    arena_free(&arena);
}

static void a_condition_that_every_row_meets_is_batched(void **state)
{
    (void)state;
    assert_batches("SELECT id FROM t WHERE a = {a}", "a");
    assert_batches("select distinct id from t where `s`.t.`a b`={a|lower};", "a");
    assert_batches("SELECT id FROM t WHERE a = {a} AND b > {b} ORDER BY id", "a");
    assert_batches("SELECT id FROM t WHERE a = {a} AND b = {b}", "b");
    assert_batches("SELECT id FROM t WHERE (b = 1 OR b = {b}) AND a = {a} -- or not", "a");
    assert_batches("SELECT id FROM t JOIN u ON u.b = {b} WHERE a = {a} AND c <> 'x OR y'", "a");
    assert_batches("WITH u AS (SELECT id, a FROM t LIMIT 9) SELECT id FROM u WHERE a = {a}", "a");
}

static void one_that_only_looks_like_it_is_not(void **state)
{
    (void)state;
    const char *conditions[] = {
        "a = {a} OR b = 1",
        "b = 1 XOR c AND a = {a}",
        "b || c AND a = {a}",
        "NOT a = {a}",
        "b + a = {a}",
        "a = {a} + 1",
        "a = {a} IS NULL",
        "a <=> {a}",
        "a >= {a}",
        "a != {a}",
        "(a = {a})",
        "a = /* = */ {a}",
        "b BETWEEN 1 AND a = {a}",
        "CASE WHEN b AND a = {a} AND c THEN 0 ELSE 1 END",
        "@v := b AND a = {a}",
        "id NOT IN (SELECT id FROM t WHERE a = {a})",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(conditions); i++) {
        char source[200];
        g_snprintf(source, sizeof source, "SELECT id FROM t WHERE %s", conditions[i]);
        assert_batches(source, "");
    }
    assert_batches("SELECT id FROM t LEFT JOIN u ON b AND a = {a} AND c WHERE a IS NULL", "");
}

static void nor_is_a_query_that_counts_groups_or_ranks(void **state)
{
    (void)state;
    assert_batches("SELECT MAX(id) AS id FROM t WHERE a = {a}", "");
    assert_batches("SELECT RANK() OVER (ORDER BY b) AS n FROM t WHERE a = {a}", "");
    assert_batches("SELECT b FROM t WHERE a = {a} AND c GROUP BY b HAVING COUNT(*) = 1", "");
    assert_batches("SELECT id FROM t WHERE a = {a} ORDER BY id LIMIT 1", "");
    assert_batches("SELECT id FROM t WHERE a = {a} ORDER BY id FETCH FIRST ROW ONLY", "");
    assert_batches("SELECT id FROM u EXCEPT SELECT id FROM t WHERE a = {a}", "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_condition_that_every_row_meets_is_batched),
        cmocka_unit_test(one_that_only_looks_like_it_is_not),
        cmocka_unit_test(nor_is_a_query_that_counts_groups_or_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
