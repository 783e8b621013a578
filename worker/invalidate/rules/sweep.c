#include "worker/invalidate/rules/sweep.h"

struct patterns {
    GString *glob, *expression;
    enum key_encoding encoding;
    struct arena *arena;
};

static void append_to_expression(GString *expression, struct text literal)
{
    for (size_t i = 0; i < literal.size; i++) {
        if (g_ascii_isalnum(literal.data[i]) || literal.data[i] == ':' || literal.data[i] == '_')
            g_string_append_c(expression, literal.data[i]);
        else
            g_string_append_printf(expression, "\\x%02x", (unsigned char)literal.data[i]);
    }
}

static void append_bytes(struct patterns *patterns, struct text bytes)
{
    append_to_expression(patterns->expression, bytes);
    for (size_t i = 0; i < bytes.size; i++) {
        if (bytes.data[i] && strchr("*?[]\\", bytes.data[i]))
            g_string_append_c(patterns->glob, '\\');
        g_string_append_c(patterns->glob, bytes.data[i]);
    }
}

static bool encode(const struct patterns *patterns, struct text *text, struct error *error)
{
    return patterns->encoding == KEY_ENCODING_PLAIN ||
           key_encode_java_characters(text, patterns->arena, error);
}

static bool append_literal(struct patterns *patterns, struct text literal, struct error *error)
{
    if (!encode(patterns, &literal, error))
        return false;
    append_bytes(patterns, literal);
    return true;
}

static void append_wildcard(struct patterns *patterns, const char *expression)
{
    g_string_append_c(patterns->glob, '*');
    g_string_append(patterns->expression, expression);
}

static struct patterns start_patterns(enum key_encoding encoding, bool is_for_tags, struct arena *arena)
{
    struct patterns patterns = {g_string_new(""), g_string_new("(?s)\\A"), encoding, arena};
    if (!is_for_tags) /* or a sweep of "c" would take every tag */
        g_string_append(patterns.expression, "(?!" TAG_KEY_PREFIX ")");
    if (encoding == KEY_ENCODING_JAVA) {
        append_bytes(&patterns, JAVA_STRING_HEADER);
        g_string_append(patterns.glob, "??");
        g_string_append(patterns.expression, "..");
    }
    return patterns;
}

static void finish_patterns(struct patterns *patterns, struct effect *effect)
{
    g_string_append(patterns->expression, "\\z");
    effect->kind = EFFECT_SWEEP;
    effect->key = arena_copy(patterns->arena, (struct text){patterns->glob->str, patterns->glob->len});
    effect->field = arena_copy(patterns->arena, text_from(patterns->expression->str));
    g_string_free(patterns->glob, TRUE);
    g_string_free(patterns->expression, TRUE);
}

bool sweep_describe_prefix(struct text prefix, enum key_encoding encoding, struct effect *effect,
                           struct arena *arena, struct error *error)
{
    enum { LONGEST_PREFIX = 4096 };
    if (prefix.size > LONGEST_PREFIX)
        return error_set(error, "a prefix has %zu bytes; the limit is %d", prefix.size, LONGEST_PREFIX);
    bool is_for_tags = text_starts_with(prefix, TEXT(TAG_KEY_PREFIX));
    struct patterns patterns =
        start_patterns(is_for_tags ? KEY_ENCODING_PLAIN : encoding, is_for_tags, arena);
    bool is_valid = append_literal(&patterns, prefix, error);
    append_wildcard(&patterns, ".*");
    finish_patterns(&patterns, effect);
    return is_valid;
}

/* What the placeholder can give. Where that isn't known it is anything, since a key left behind is stale. */
static const char *shape_of(const struct template_part *part, const struct swept_table *table)
{
    for (size_t i = part->filter_count; i > 0; i--) {
        switch (part->filters[i - 1].kind) {
        case FILTER_HEX:
            return "[0-9A-Fa-f]*";
        case FILTER_MD5:
            return "[0-9A-Fa-f]{32}";
        case FILTER_UUID:
            return "[-0-9A-Fa-f]{36}";
        case FILTER_DATE:
            return ".+";
        default:
            break;
        }
    }
    if (part->kind == PART_COPY)
        return "[0-9]+";
    switch (part->kind == PART_COLUMN && table->types ? table->types[part->column].kind : COLUMN_UNKNOWN) {
    case COLUMN_INTEGER:
    case COLUMN_BIT:
    case COLUMN_YEAR:
    case COLUMN_DECIMAL:
    case COLUMN_DATE:
        return "[-.0-9]+";
    default:
        return ".*";
    }
}

static bool append_placeholder(struct patterns *patterns, const struct rule *rule, const char *shape,
                               struct error *error)
{
    g_string_append(patterns->expression, "(?:");
    append_wildcard(patterns, shape);
    if (rule->null_as) {
        struct text null_as = text_from(rule->null_as);
        if (!encode(patterns, &null_as, error))
            return false;
        append_to_expression(g_string_append_c(patterns->expression, '|'), null_as);
    }
    g_string_append_c(patterns->expression, ')');
    return true;
}

static bool append_template(struct patterns *patterns, const struct rule *rule,
                            const struct key_template *template, const struct swept_table *table,
                            struct error *error)
{
    struct template_input input = {
        .database = table->database, .table = table->table, .scratch = patterns->arena};
    for (size_t i = 0; i < template->part_count; i++) {
        const struct template_part *part = &template->parts[i];
        struct text literal;
        if (part->kind == PART_LITERAL || part->kind == PART_DATABASE ||
            (part->kind == PART_TABLE && table->table.size > 0)) {
            if (!template_render_part(part, &input, &literal, error) ||
                !append_literal(patterns, literal, error))
                return false;
        } else if (i == 0) {
            return error_set(error,
                             "\"%s\" cannot be swept, because it starts with no literal text; start it with "
                             "some, or set `on_truncate: report`",
                             template->source);
        } else if (!append_placeholder(patterns, rule, shape_of(part, table), error)) {
            return false;
        }
    }
    return true;
}

bool sweep_describe_target(const struct rule *rule, const struct target *target,
                           const struct swept_table *table, struct effect *effect, struct arena *arena,
                           struct error *error)
{
    bool is_tag = target->kind == TARGET_TAG;
    bool is_for_tags = is_tag || g_str_has_prefix(target->key.source, TAG_KEY_PREFIX);
    struct patterns patterns =
        start_patterns(is_tag ? KEY_ENCODING_PLAIN : rule->key_encoding, is_for_tags, arena);
    if (is_tag)
        append_bytes(&patterns, TEXT(TAG_KEY_PREFIX));
    bool is_valid = append_template(&patterns, rule, &target->key, table, error);
    if (!is_tag && rule->copies > 1 && !target->key.uses_copy)
        append_wildcard(&patterns, "(?:#[0-9]+)?");
    finish_patterns(&patterns, effect);
    return is_valid;
}
