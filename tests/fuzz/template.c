/* The input is a template, then optionally a line break and the value of its columns. It is also tried as a
 * column type. */
#include "worker/rules/sweep.h"

/* Whatever key a template gives, a sweep of that template has to find. */
static void check_sweep_finds(const struct rule *rule, const struct rule_target *target, struct text key,
                              struct arena *arena)
{
    struct error error;
    struct effect effect;
    struct swept_table table = {.database = TEXT("shop"), .table = TEXT("things")};
    /* Many wildcards can make the expression give up on a long key. A configuration is UTF-8. */
    if (target->key.part_count > 8 || !g_utf8_validate(target->key.source, -1, NULL) ||
        text_starts_with(key, TEXT(OWN_KEY_PREFIX)) ||
        !sweep_describe_target(rule, target, &table, &effect, arena, &error))
        return;
    GRegex *expression =
        g_regex_new(arena_copy(arena, sweep_terms_of(effect.field).sure).data, G_REGEX_RAW, 0, NULL);
    g_assert_true(expression && g_regex_match_full(expression, key.data, (gssize)key.size, 0, 0, NULL, NULL));
    g_regex_unref(expression);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    struct error error;
    char *source = (char *)arena_copy(&arena, (struct text){(const char *)data, size}).data;
    size_t source_size = strcspn(source, "\n");
    source[source_size] = '\0';
    struct text values[TEMPLATE_MOST_COLUMNS];
    for (size_t i = 0; i < TEMPLATE_MOST_COLUMNS; i++)
        values[i] = source_size < size
                        ? (struct text){source + source_size + 1, MIN(size - source_size - 1, 40)}
                        : TEXT("");

    struct column_type type;
    if (column_type_parse(text_from(source), &type, &arena, &error))
        g_assert_true(type.kind != COLUMN_UNKNOWN && type.padded_to <= 255);

    struct rule rule = {.copies = 1, .on_truncate = ON_TRUNCATE_SWEEP_ALL};
    struct rule_target target = {.kind = TARGET_KEY};
    struct template_input input = {values, .database = TEXT("shop"), .table = TEXT("things"),
                                   .copy = TEXT("0"), .scratch = &arena};
    struct text key;
    if (template_compile(source, &rule.columns, &target.key, &arena, &error) &&
        template_render(&target.key, &input, TEXT(""), &arena, &key, &error))
        check_sweep_finds(&rule, &target, key, &arena);
    arena_free(&arena);
    return 0;
}
