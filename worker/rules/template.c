#include "worker/rules/template.h"

#include "common/sql/name.h"

enum { LONGEST_TEMPLATE = 4096 };

#define GROUP_EXAMPLE "{'{id}:{name}'|md5}"

static bool add_column(struct template_columns *columns, struct template_part *part, struct arena *arena,
                       struct error *error)
{
    for (part->column = 0; part->column < columns->found_count; part->column++) {
        if (name_equal(columns->found[part->column], part->text)) {
            part->kind = PART_FOUND;
            return true;
        }
    }
    struct template_column column = {part->text, VALUE_USE_TEXT, columns->zone};
    if (part->filter_count > 0)
        column = (struct template_column){part->text, part->filters[0].use, NULL};
    for (part->column = 0; part->column < columns->count; part->column++) {
        const struct template_column *known = &columns->items[part->column];
        if (known->use == column.use && known->zone == column.zone && name_equal(known->name, column.name))
            return true;
    }
    if (columns->count == TEMPLATE_MOST_COLUMNS)
        return error_set(error, "the templates of one rule can use at most %d columns",
                         TEMPLATE_MOST_COLUMNS);
    if (!columns->items)
        columns->items = ARENA_NEW(arena, struct template_column, TEMPLATE_MOST_COLUMNS);
    columns->items[columns->count++] = column;
    return true;
}

/* Takes what precedes the next bar, and the bar. After the last piece, `rest` has no data. */
static struct text take_piece(struct text *rest)
{
    const char *bar = memchr(rest->data, '|', rest->size);
    struct text piece = {rest->data, bar ? (size_t)(bar - rest->data) : rest->size};
    *rest = bar ? (struct text){bar + 1, rest->size - piece.size - 1} : (struct text){0};
    return text_trim(piece);
}

const struct filter *template_part_form(const struct template_part *part)
{
    for (size_t i = part->filter_count; i > 0; i--) {
        if (!filter_changes_case(&part->filters[i - 1]))
            return &part->filters[i - 1];
    }
    return NULL;
}

static bool is_java_number(const struct template_part *part)
{
    const struct filter *form = template_part_form(part);
    return form && form->kind == FILTER_JAVA_NUMBER;
}

bool template_has_java_number(const struct key_template *template)
{
    for (size_t i = 0; i < template->part_count; i++) {
        if (is_java_number(&template->parts[i]))
            return true;
    }
    return false;
}

static bool read_filters(struct text rest, struct template_part *part, struct arena *arena,
                         struct error *error)
{
    struct filter *filters = rest.data ? ARENA_NEW(arena, struct filter, TEMPLATE_MOST_FILTERS) : NULL;
    part->filters = filters;
    while (rest.data) {
        struct filter filter;
        if (part->filter_count == TEMPLATE_MOST_FILTERS)
            return error_set(error, "a placeholder can have at most %d filters", TEMPLATE_MOST_FILTERS);
        if (!filter_parse(take_piece(&rest), &filter, arena, error))
            return false;
        if (is_java_number(part) && filter.kind != FILTER_HEX && filter.kind != FILTER_HASH)
            return error_set(error, "the filter %s can't take the bytes of a Java number", filter.name);
        filters[part->filter_count++] = filter;
    }
    return true;
}

static bool read_placeholder(struct text inside, struct template_part *part, struct arena *arena,
                             struct error *error)
{
    struct text name = take_piece(&inside);
    *part = (struct template_part){.kind = PART_COLUMN, .text = name};
    if (name.size == 0)
        return error_set(error, "a placeholder names no column");
    if (name_equal(name, TEXT("@database")))
        part->kind = PART_DATABASE;
    else if (name_equal(name, TEXT("@table")))
        part->kind = PART_TABLE;
    else if (name_equal(name, TEXT("@copy")))
        part->kind = PART_COPY;
    else if (name.data[0] == '@')
        return error_set(error, "unknown placeholder {%.*s}; there are {@database}, {@table} and {@copy}",
                         TEXT_FORMAT(name));
    return read_filters(inside, part, arena, error);
}

/* Undoubles braces where the text stands, up to the next single one. Returns what follows. */
static char *read_literal(char *start, struct template_part *part)
{
    char *at = start;
    char *out = start;
    for (; *at; at++) {
        if (*at == '{' || *at == '}') {
            if (at[1] != *at)
                break;
            at++;
        }
        *out++ = *at;
    }
    *part = (struct template_part){.kind = PART_LITERAL, .text = {start, (size_t)(out - start)}};
    return at;
}

static bool read_parts(struct template_columns *columns, struct key_template *template, struct arena *arena,
                       struct error *error);

/* A quote without a placeholder after it is part of a column's name. */
static bool starts_group(const char *inside)
{
    return (*inside == '\'' || *inside == '"') && inside[strcspn(inside, "{}")] == '{';
}

/* Undoubles the quote where the text stands. Returns what follows the closing one, or NULL. */
static char *unquote(char *quoted)
{
    char quote = *quoted;
    char *out = quoted;
    for (char *at = quoted + 1; *at; at++) {
        if (*at == quote && *++at != quote) {
            *out = '\0';
            return at;
        }
        *out++ = *at;
    }
    return NULL;
}

/* Each level of nesting takes the other quote or doubles it, so the template's size bounds the depth. */
static bool read_group(char **at, struct template_columns *columns, struct template_part *part,
                       struct arena *arena, struct error *error)
{
    char *source = *at;
    char *rest = unquote(source);
    if (!rest)
        return error_set(error, "a quote is not closed; write it like " GROUP_EXAMPLE);
    struct key_template *group = ARENA_NEW(arena, struct key_template, 1);
    group->source = source;
    *part = (struct template_part){.kind = PART_GROUP, .text = text_from(source), .group = group};
    struct text filters = {rest, strcspn(rest, "{}")};
    *at = rest + filters.size + 1;
    if (rest[filters.size] != '}' || take_piece(&filters).size > 0)
        return error_set(error, "quoted text must be followed by filters and a }, as in " GROUP_EXAMPLE
                                "; write a quote twice for a literal one");
    return read_filters(filters, part, arena, error) && read_parts(columns, group, arena, error) &&
           (template_part_form(part) ||
            error_set(error, "quoted text needs a filter such as md5, as in " GROUP_EXAMPLE
                             "; lower and upper alone go on its placeholders"));
}

static bool read_part(char **at, struct template_columns *columns, struct template_part *part,
                      struct arena *arena, struct error *error)
{
    char *start = *at;
    *at = read_literal(start, part);
    if (*at != start)
        return true;
    if (*start == '}')
        return error_set(error, "a } has no matching {; write }} for a literal one");
    *at = start + 1 + strspn(start + 1, " ");
    if (starts_group(*at))
        return read_group(at, columns, part, arena, error);
    size_t size = strcspn(start + 1, "{}");
    if (start[1 + size] != '}')
        return error_set(error, "a { is not closed; write {{ for a literal one%s",
                         start[1 + size] ? ", or " GROUP_EXAMPLE " to hash several placeholders" : "");
    *at = start + size + 2;
    return read_placeholder((struct text){start + 1, size}, part, arena, error);
}

static bool read_parts(struct template_columns *columns, struct key_template *template, struct arena *arena,
                       struct error *error)
{
    struct template_part parts[TEMPLATE_MOST_PARTS];
    char *at = (char *)arena_copy(arena, text_from(template->source)).data;
    while (*at) {
        if (template->part_count == TEMPLATE_MOST_PARTS)
            return error_set(error, "it has more than the limit of %d parts", TEMPLATE_MOST_PARTS);
        struct template_part *part = &parts[template->part_count++];
        if (!read_part(&at, columns, part, arena, error) ||
            (part->kind == PART_COLUMN && !add_column(columns, part, arena, error)))
            return false;
        if (part->kind == PART_COLUMN)
            template->columns |= UINT64_C(1) << part->column;
        template->uses_copy |= part->kind == PART_COPY;
        template->uses_lookup |= part->kind == PART_FOUND;
        if (part->kind == PART_GROUP) {
            template->columns |= part->group->columns;
            template->uses_copy |= part->group->uses_copy;
            template->uses_lookup |= part->group->uses_lookup;
        }
    }
    size_t size = template->part_count * sizeof *parts;
    template->parts = memcpy(arena_allocate(arena, size), parts, size);
    return true;
}

bool template_compile(const char *source, struct template_columns *columns, struct key_template *template,
                      struct arena *arena, struct error *error)
{
    if (!*source || strlen(source) > LONGEST_TEMPLATE)
        return error_set(error, "a template has from 1 to %d bytes", LONGEST_TEMPLATE);
    *template = (struct key_template){.source = arena_copy(arena, text_from(source)).data};
    return read_parts(columns, template, arena, error) || error_prefix(error, "\"%.200s\"", source);
}

bool template_check(const char *source, struct error *error)
{
    AUTO_ARENA(arena);
    struct key_template template;
    return template_compile(source, &(struct template_columns){0}, &template, &arena, error);
}

bool template_render_part(const struct template_part *part, const struct template_input *input,
                          struct text *text, struct error *error)
{
    switch (part->kind) {
    case PART_LITERAL:
        *text = part->text;
        return true;
    case PART_COLUMN:
        *text = input->values[part->column];
        break;
    case PART_FOUND:
        *text = part->filter_count > 0 && part->filters[0].use == VALUE_USE_INSTANT
                    ? input->found[part->column].in_utc
                    : input->found[part->column].text;
        break;
    case PART_DATABASE:
        *text = input->database;
        break;
    case PART_TABLE:
        *text = input->table;
        break;
    case PART_COPY:
        *text = input->copy;
        break;
    case PART_GROUP:
        if (!template_render(part->group, input, TEXT(""), input->scratch, text, error))
            return false;
        break;
    }
    if (!text->data) {
        *text = input->null_as ? text_from(input->null_as) : *text;
        return true;
    }
    for (size_t i = 0; i < part->filter_count; i++) {
        if (part->filters[i].kind == FILTER_HEX && text->size > LONGEST_KEY)
            return error_set(error, "{%.*s} is too long for the filter hex", TEXT_FORMAT(part->text));
        if (!filter_apply(&part->filters[i], text, input->scratch, error))
            return error_prefix(error, "{%.*s}", TEXT_FORMAT(part->text));
    }
    return true;
}

bool template_render(const struct key_template *template, const struct template_input *input,
                     struct text prefix, struct arena *arena, struct text *key, struct error *error)
{
    struct text pieces[TEMPLATE_MOST_PARTS];
    size_t count = template->part_count;
    size_t size = prefix.size;
    *key = (struct text){0};
    for (size_t i = 0; i < count; i++) {
        if (!template_render_part(&template->parts[i], input, &pieces[i], error))
            return false;
        if (!pieces[i].data)
            return true;
        size += pieces[i].size;
    }
    if (size > LONGEST_KEY)
        return error_set(error, "\"%s\" gives a key of %zu bytes; the limit is %d", template->source, size,
                         LONGEST_KEY);
    char *out = arena_allocate(arena, size);
    *key = (struct text){out, size};
    if (prefix.size > 0)
        out = mempcpy(out, prefix.data, prefix.size);
    for (size_t i = 0; i < count; i++)
        out = mempcpy(out, pieces[i].data, pieces[i].size);
    return true;
}
