#include "worker/rules/sweep.h"

#include "common/sql/name.h"
#include "worker/changes/names.h"
#include "worker/rules/java_number.h"
#include "worker/rules/prefix.h"

/* What a placeholder matches when it may hold any text. */
enum breadth {
    BREADTH_DIGITS,  /* those would fit as text or as a number */
    BREADTH_SEGMENT, /* no separator: `product:42:views` is probably not a key of `product:{id}` */
    BREADTH_ANYTHING,
    BREADTH_ANY_TYPE, /* the same, also for a column that may have held text before it was retyped */
};

#define UUID_SHAPE "[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}"
#define NUMBER_SHAPE "-?[0-9]+(?:\\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
#define DATE_SHAPE "[0-9]{4}-[0-9]{2}-[0-9]{2}"
#define TIME_SHAPE "-?[0-9]{2,3}:[0-9]{2}:[0-9]{2}(?:\\.[0-9]+)?"

struct patterns {
    GString *glob, *expression;
    enum key_encoding encoding;
    struct arena *arena;
    enum key_encoding null_encoding; /* of a null_as that takes the place of a whole Java number */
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
    struct patterns patterns = {g_string_new(""), g_string_new("(?s)\\A"), encoding, arena,
                                KEY_ENCODING_PLAIN};
    if (!is_for_tags) /* or a sweep of "c" would take every tag */
        g_string_append(patterns.expression, "(?!" TAG_KEY_PREFIX ")");
    if (encoding == KEY_ENCODING_JAVA) {
        append_bytes(&patterns, JAVA_STRING_HEADER);
        g_string_append(patterns.glob, "??");
        g_string_append(patterns.expression, "..");
    }
    return patterns;
}

/* A Java number that stands alone is not wrapped in a Java string. */
static struct patterns start_template(const struct rule *rule, const struct key_template *template,
                                      enum key_encoding encoding, bool is_for_tags, struct arena *arena)
{
    if (!template_is_java_number(template))
        return start_patterns(encoding, is_for_tags, arena);
    struct patterns patterns = start_patterns(KEY_ENCODING_PLAIN, is_for_tags, arena);
    patterns.null_encoding = encoding;
    if (!is_for_tags && (!rule->null_as || encoding == KEY_ENCODING_JAVA))
        g_string_append(patterns.glob, "\xAC\xED");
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

void sweep_describe_prefix(struct effect *effect, struct arena *arena)
{
    const struct key_name prefix = key_name_of(effect->key);
    struct patterns patterns = start_patterns(prefix.is_java ? KEY_ENCODING_JAVA : KEY_ENCODING_PLAIN,
                                              key_name_is_tag(prefix), arena);
    append_bytes(&patterns, prefix.text);
    append_wildcard(&patterns, ".*");
    finish_patterns(&patterns, effect);
}

/* Appends text that comes from `filter`, in the case that the later filters give it. */
static void append_filtered(GString *shape, struct text text, const struct template_part *part,
                            const struct filter *filter, const struct patterns *patterns)
{
    struct error unused;
    bool is_valid = true;
    while (++filter < part->filters + part->filter_count)
        is_valid &= filter_apply(filter, &text, patterns->arena, &unused);
    if (is_valid && encode(patterns, &text, &unused))
        append_to_expression(shape, text);
    else
        g_string_append(shape, "(?!)"); /* no key can hold it */
}

static const char *shape_of_date(const struct template_part *part, const struct filter *date,
                                 const struct patterns *patterns)
{
    struct text format = date->date_format;
    g_autoptr(GString) shape = g_string_new("(?i:");
    for (size_t i = 0; i < format.size; i++) {
        const char *field = memchr(format.data + i, '%', format.size - i);
        size_t size = field ? (size_t)(field - format.data) - i : format.size - i;
        append_filtered(shape, (struct text){format.data + i, size}, part, date, patterns);
        if (!field)
            break;
        i += size;
        int digits;
        char letter = filter_read_date_field(format, &i, &digits);
        if (letter == 'f')
            g_string_append_printf(shape, "[0-9]{%d}", digits);
        else
            g_string_append(shape, letter == 'F'   ? DATE_SHAPE
                                   : letter == 'T' ? TIME_SHAPE
                                   : letter == '%' ? "%"
                                                   : "[0-9]{1,4}");
    }
    if (date->date_style)
        g_string_append_printf(shape, "(?::[0-9]{2}(?:\\.[0-9]+)?)?%s", date->date_style->suffix);
    return arena_format(patterns->arena, "%s)", shape->str);
}

static const char *shape_of_map(const struct template_part *part, const struct filter *map,
                                const struct patterns *patterns)
{
    g_autoptr(GString) shape = g_string_new(NULL);
    for (size_t i = 0; i < map->entry_count; i++)
        append_filtered(g_string_append(shape, i > 0 ? "|" : ""), map->entries[i].result, part, map,
                        patterns);
    return arena_copy(patterns->arena, text_from(shape->str)).data;
}

static const char *shape_of_java_number(const struct java_number *type, struct arena *arena)
{
    g_autoptr(GString) header = g_string_new(NULL);
    append_to_expression(header, type->header);
    return arena_format(arena, "%s.{%zu}", header->str, type->size);
}

/* These two return NULL unless they settle the placeholder's form. */
static const char *shape_of_filters(const struct template_part *part, const struct patterns *patterns)
{
    const struct filter *form = template_part_form(part);
    if (!form)
        return part->kind == PART_COPY ? "[0-9]+" : NULL;
    switch (form->kind) {
    case FILTER_HASH:
        return arena_format(patterns->arena, "[0-9A-Fa-f]{%zd}", 2 * g_checksum_type_get_length(form->hash));
    case FILTER_UUID:
        return UUID_SHAPE;
    case FILTER_DATE:
        return shape_of_date(part, form, patterns);
    case FILTER_BOOL:
    case FILTER_MAP:
        return shape_of_map(part, form, patterns);
    case FILTER_JAVA_NUMBER:
        return shape_of_java_number(form->java_number, patterns->arena);
    default:
        return "[0-9A-Fa-f]*";
    }
}

static const char *shape_of_type(const struct column_type *type)
{
    switch (type->kind) {
    case COLUMN_INTEGER:
    case COLUMN_BIT:
    case COLUMN_YEAR:
        return "-?[0-9]+";
    case COLUMN_DECIMAL:
    case COLUMN_FLOAT:
    case COLUMN_DOUBLE:
        return NUMBER_SHAPE;
    case COLUMN_DATE:
        return DATE_SHAPE;
    case COLUMN_TIME:
        return TIME_SHAPE;
    case COLUMN_DATETIME:
    case COLUMN_TIMESTAMP:
        return DATE_SHAPE " " TIME_SHAPE;
    default:
        return NULL;
    }
}

static void append_if_separator(GString *shape, const char *byte)
{
    if (g_ascii_ispunct(*byte) || *byte == ' ')
        append_to_expression(shape, (struct text){byte, 1});
}

/* The separators are the colon, and the punctuation that the template puts beside the placeholder. */
static const char *shape_of_segment(const struct key_template *template, size_t index,
                                    const struct column_type *type, bool needs_digit, struct arena *arena)
{
    enum { USUAL_BINARY_SIZE = 16 };
    const struct template_part *before = &template->parts[MAX(index, 1) - 1],
                               *after = &template->parts[index + 1];
    g_autoptr(GString) shape = g_string_new("[^:");
    if (before->kind == PART_LITERAL && before->text.size > 0)
        append_if_separator(shape, before->text.data + before->text.size - 1);
    if (index + 1 < template->part_count && after->kind == PART_LITERAL && after->text.size > 0)
        append_if_separator(shape, after->text.data);
    g_string_append(shape, "]*");
    if (needs_digit) {
        g_autofree char *segment = g_strdup(shape->str);
        g_string_printf(shape, "(?=%s[0-9])%s", segment, segment);
    }
    g_string_append(shape, "|-[0-9]+|" UUID_SHAPE);
    if (type->kind == COLUMN_BINARY) { /* among raw bytes, a separator is there by chance */
        int size = type->padded_to > 0 ? type->padded_to : USUAL_BINARY_SIZE;
        g_string_append_printf(shape, "|(?![ -~]{%d}).{%d}", size, size);
    }
    return arena_copy(arena, text_from(shape->str)).data;
}

static const struct column_type *type_of(const struct template_part *part, const struct rule *rule,
                                         const struct swept_table *table)
{
    static const struct column_type unknown = {.kind = COLUMN_UNKNOWN};
    if (part->kind != PART_COLUMN && part->kind != PART_FOUND)
        return &unknown;
    const struct column_type *type = table->types && part->kind == PART_COLUMN
                                         ? &table->types[part->column]
                                         : table_types_find(&rule->configured_types, part->text);
    return type ? type : &unknown;
}

void sweep_learn_values(struct seen_values *seen, const struct rule *rule, const struct column_type *types,
                        const struct datum *row)
{
    enum { ENOUGH_EVENTS = 100 };
    if (seen->events == ENOUGH_EVENTS)
        return;
    seen->events++;
    for (size_t i = 0; i < rule->columns.count; i++) {
        const struct datum *value = name_find_column(row, rule->columns.items[i].name);
        if (types[i].kind == COLUMN_INTEGER || datum_is(value, DATUM_NUMBER))
            seen->numbers |= UINT64_C(1) << i;
        else if (datum_is(value, DATUM_STRING))
            seen->texts |= UINT64_C(1) << i;
    }
}

static bool is_named_as_id(struct text column)
{
    return name_equal(column, TEXT("id")) || name_matches(TEXT("*_id"), column);
}

/* With no type, a word such as `count` is taken for a value only if the column may well hold words. */
static const char *shape_of(const struct key_template *template, size_t index, const struct column_type *type,
                            const struct seen_values *seen, enum breadth breadth, struct arena *arena)
{
    const struct template_part *part = &template->parts[index];
    const char *shape = shape_of_type(type);
    if (shape)
        return shape;
    if (breadth >= BREADTH_ANYTHING)
        return ".*";
    if (breadth == BREADTH_DIGITS && type->kind == COLUMN_UNKNOWN)
        return "[0-9]+";
    bool may_be_number =
        type->kind == COLUMN_UNKNOWN && part->kind == PART_COLUMN && !(seen->texts >> part->column & 1);
    if (may_be_number && seen->numbers >> part->column & 1) /* dates and times are sent as numbers too */
        return NUMBER_SHAPE "|" DATE_SHAPE "(?: " TIME_SHAPE ")?|" TIME_SHAPE;
    may_be_number |= type->kind == COLUMN_UNKNOWN && part->kind == PART_FOUND;
    return shape_of_segment(template, index, type, may_be_number && is_named_as_id(part->text), arena);
}

static const char *shape_with_former_types(const struct rule *rule, const struct key_template *template,
                                           size_t index, const struct swept_table *table,
                                           enum breadth breadth, struct arena *arena)
{
    const struct template_part *part = &template->parts[index];
    const char *shape = shape_of(template, index, type_of(part, rule, table), &table->seen, breadth, arena);
    if (part->kind != PART_COLUMN || !(table->retyped >> part->column & 1))
        return shape;
    uint32_t kinds = table->former_kinds ? table->former_kinds[part->column] : 0;
    if (breadth == BREADTH_ANY_TYPE ||
        kinds & 1U << COLUMN_TEXT) /* the binlog doesn't tell text from bytes */
        kinds |= 1U << COLUMN_BINARY;
    for (unsigned kind = 0; kinds >> kind; kind++) {
        if (!(kinds >> kind & 1))
            continue;
        const char *former =
            shape_of(template, index, &(struct column_type){.kind = kind}, &table->seen, breadth, arena);
        shape = strcmp(shape, former) == 0 ? shape : arena_format(arena, "%s|%s", shape, former);
    }
    return shape;
}

static bool append_placeholder(struct patterns *patterns, const char *null_text, const char *shape,
                               bool captures, struct error *error)
{
    g_string_append(patterns->expression, captures ? "(" : "(?:");
    append_wildcard(patterns, shape);
    if (null_text) {
        struct text null_as = text_from(null_text);
        if (!encode(patterns, &null_as, error) ||
            !key_encode(patterns->null_encoding, &null_as, patterns->arena, error))
            return false;
        append_to_expression(g_string_append_c(patterns->expression, '|'), null_as);
    }
    g_string_append_c(patterns->expression, ')');
    return true;
}

static bool is_fixed(const struct template_part *part, const struct swept_table *table)
{
    if (part->kind == PART_GROUP)
        return !part->group->uses_copy && !sweep_template_varies(part->group, table);
    return part->kind == PART_LITERAL || (part->kind == PART_DATABASE && table->database.size > 0) ||
           (part->kind == PART_TABLE && table->table.size > 0);
}

bool sweep_template_varies(const struct key_template *template, const struct swept_table *table)
{
    for (size_t i = 0; i < template->part_count; i++) {
        const struct template_part *part = &template->parts[i];
        if (part->kind == PART_GROUP ? sweep_template_varies(part->group, table)
                                     : !is_fixed(part, table) && part->kind != PART_COPY)
            return true;
    }
    return false;
}

static bool append_template(struct patterns *patterns, const struct rule *rule,
                            const struct key_template *template, const struct swept_table *table,
                            enum breadth breadth, struct error *error)
{
    struct template_input input = {
        .database = table->database, .table = table->table, .scratch = patterns->arena};
    for (size_t i = 0; i < template->part_count; i++) {
        const struct template_part *part = &template->parts[i];
        struct text literal;
        if (is_fixed(part, table)) {
            if (!template_render_part(part, &input, &literal, error) ||
                !append_literal(patterns, literal, error))
                return false;
            continue;
        }
        const char *shape = shape_of_filters(part, patterns);
        if (!shape)
            shape = shape_with_former_types(rule, template, i, table, breadth, patterns->arena);
        /* In a group, the text of a NULL is filtered with the rest. */
        if (!append_placeholder(patterns, part->kind == PART_GROUP ? NULL : rule->null_as, shape,
                                table->sparing.size > 0, error))
            return false;
    }
    return true;
}

static bool describe_target(const struct rule *rule, const struct rule_target *target,
                            const struct swept_table *table, enum breadth breadth, struct effect *effect,
                            struct arena *arena, struct error *error)
{
    bool is_tag = target->kind == TARGET_TAG, is_prefix = target->kind == TARGET_PREFIX;
    bool is_for_tags = is_tag || g_str_has_prefix(target->key.source, TAG_KEY_PREFIX);
    struct patterns patterns = start_template(
        rule, &target->key, is_tag || (is_prefix && is_for_tags) ? KEY_ENCODING_PLAIN : rule->key_encoding,
        is_for_tags, arena);
    if (is_tag)
        append_bytes(&patterns, TEXT(TAG_KEY_PREFIX));
    bool is_valid = append_template(&patterns, rule, &target->key, table, breadth, error);
    if (is_prefix)
        append_wildcard(&patterns, ".*");
    else if (!is_tag && rule->copies > 1 && !target->key.uses_copy)
        append_wildcard(&patterns, "(?:#[0-9]+)?");
    finish_patterns(&patterns, effect);
    return is_valid;
}

bool sweep_describe_target(const struct rule *rule, const struct rule_target *target,
                           const struct swept_table *table, struct effect *effect, struct arena *arena,
                           struct error *error)
{
    bool is_number = template_is_java_number(&target->key);
    if (is_number && rule->on_truncate != ON_TRUNCATE_SWEEP_ALL)
        return error_set(error,
                         "\"%s\" cannot be swept, because any key that is such a number would fit; set "
                         "`on_truncate: sweep_all` if all of those are the rule's, or else `report`",
                         target->key.source);
    if (!is_number && !is_fixed(&target->key.parts[0], table))
        return error_set(error,
                         "\"%s\" cannot be swept, because it starts with no literal text; add a literal "
                         "prefix, or set `on_truncate: report`",
                         target->key.source);
    /* A tag holds no data, so deleting another's costs only misses. */
    enum breadth breadth = table->awaits_types                          ? BREADTH_DIGITS
                           : target->kind == TARGET_TAG                 ? BREADTH_ANY_TYPE
                           : rule->on_truncate == ON_TRUNCATE_SWEEP_ALL ? BREADTH_ANYTHING
                                                                        : BREADTH_SEGMENT;
    effect->is_paced = table->is_paced;
    struct effect possible = *effect;
    if (!describe_target(rule, target, table, breadth, effect, arena, error) ||
        !describe_target(rule, target, table, BREADTH_ANY_TYPE, &possible, arena, error))
        return false;
    bool has_doubts = breadth != BREADTH_DIGITS && !text_equal(possible.field, effect->field);
    effect->field = text_from(arena_format(arena, "%s\n%s\n%.*s", effect->field.data,
                                           has_doubts ? possible.field.data : "", (int)table->sparing.size,
                                           table->sparing.size > 0 ? table->sparing.data : ""));
    return true;
}

static void append_term(struct effect *effect, const char *start, struct text rest, struct arena *arena)
{
    g_autoptr(GString) terms = g_string_new(effect->field.data);
    g_string_append_len(g_string_append(terms, start), rest.data, (gssize)rest.size);
    effect->field = arena_copy(arena, (struct text){terms->str, terms->len});
}

void sweep_limit_to_field(struct effect *effect, struct text field, struct arena *arena)
{
    append_term(effect, "\n\n\n", field, arena);
}

static bool describe_field(const struct rule *rule, const struct key_template *field,
                           const struct swept_table *table, enum breadth breadth, struct text *expression,
                           struct arena *arena, struct error *error)
{
    struct patterns patterns = start_template(rule, field, rule->field_encoding, true, arena);
    bool is_valid = append_template(&patterns, rule, field, table, breadth, error);
    struct effect fitting;
    finish_patterns(&patterns, &fitting);
    *expression = fitting.field;
    return is_valid;
}

bool sweep_limit_to_fitting_fields(const struct rule *rule, const struct key_template *field,
                                   const struct swept_table *table, struct effect *effect,
                                   struct arena *arena, struct error *error)
{
    enum breadth breadth = table->awaits_types   ? BREADTH_DIGITS
                           : table->former_kinds ? BREADTH_ANY_TYPE
                                                 : BREADTH_ANYTHING;
    struct text sure, possible;
    if (!describe_field(rule, field, table, breadth, &sure, arena, error) ||
        !describe_field(rule, field, table, BREADTH_ANY_TYPE, &possible, arena, error))
        return false;
    append_term(effect, "\n", sure, arena);
    if (breadth != BREADTH_DIGITS && !text_equal(possible, sure))
        append_term(effect, "\n", possible, arena);
    return true;
}
