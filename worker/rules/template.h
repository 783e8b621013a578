#pragma once

#include "worker/changes/value.h"
#include "worker/rules/filter.h"

/* Key templates, such as "cart:{{{user_id}}}:{day|date:%Y%m%d}" or "page:{'{id}:{language}'|md5}". */

enum {
    TEMPLATE_MOST_COLUMNS = 64, /* so that a set of them is a bit mask */
    TEMPLATE_MOST_PARTS = 64,
    TEMPLATE_MOST_FILTERS = 8,
    LONGEST_KEY = 65535,
};

struct template_column {
    struct text name;
    enum value_use use;
    GTimeZone *zone; /* in which a TIMESTAMP is written; NULL for the application's */
};

/* The columns that a group of templates uses, so that each is read once for all of them. Start from zero. */
struct template_columns {
    struct template_column *items;
    size_t count;
    GTimeZone *zone; /* for the columns being added, unless they have a filter */
    /* The columns of a lookup's rows, which hide those of the changed row that have the same names. */
    const struct text *found;
    size_t found_count;
};

enum template_part_kind {
    PART_LITERAL,
    PART_COLUMN,
    PART_FOUND,
    PART_DATABASE,
    PART_TABLE,
    PART_COPY,
    PART_GROUP, /* a template in quotes, whose text is filtered as a whole */
};

struct template_part {
    enum template_part_kind kind;
    struct text text; /* the literal, or the placeholder's name */
    size_t column;    /* its index among the template_columns' items, or among the found ones */
    const struct filter *filters;
    size_t filter_count;
    const struct key_template *group;
};

struct key_template {
    const char *source;
    const struct template_part *parts;
    size_t part_count;
    uint64_t columns; /* a bit for each one used */
    bool uses_copy, uses_lookup;
};

/* Adds the columns that it uses to `columns`. Everything is allocated from the arena. */
MUST_CHECK bool template_compile(const char *source, struct template_columns *columns,
                                 struct key_template *template, struct arena *arena, struct error *error);

/* A settings check: compiles it and keeps nothing. */
bool template_check(const char *source, struct error *error);

/* The last filter that does more than change the case, or NULL. It settles the form of the part's text. */
const struct filter *template_part_form(const struct template_part *part);

/* Whether one of its parts gives a serialized Java number. */
bool template_has_java_number(const struct key_template *template);

static inline bool template_is_java_number(const struct key_template *template)
{
    return template->part_count == 1 && template_has_java_number(template);
}

/* A value in a row of the lookup. Only for a TIMESTAMP do the two differ. */
struct found_value {
    struct text text, in_utc;
};

struct template_input {
    const struct text *values; /* for each of the template_columns, as MySQL prints it; no `data` for NULL */
    const struct found_value *found; /* the same for a row of the lookup */
    const char *null_as;             /* or NULL */
    struct text database, table;
    struct text copy;
    struct arena *scratch; /* for the filters' results */
};

/* The text of one part, with no `data` for a NULL that has no null_as. */
MUST_CHECK bool template_render_part(const struct template_part *part, const struct template_input *input,
                                     struct text *text, struct error *error);

/* Puts `prefix` and the rendered template in the arena. `key->data` is NULL if a NULL leaves no key. */
MUST_CHECK bool template_render(const struct key_template *template, const struct template_input *input,
                                struct text prefix, struct arena *arena, struct text *key,
                                struct error *error);
