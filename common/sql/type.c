#include "common/sql/type.h"

#include <glib.h>

struct type_name {
    const char *names; /* each between spaces */
    enum column_kind kind;
    int bits;
    int zerofill_width; /* when the declaration gives none */
};

static const struct type_name type_names[] = {
    {" tinyint bool boolean int1 ", COLUMN_INTEGER, 8, 3},
    {" smallint int2 ", COLUMN_INTEGER, 16, 5},
    {" mediumint middleint int3 ", COLUMN_INTEGER, 24, 8},
    {" int integer int4 ", COLUMN_INTEGER, 32, 10},
    {" bigint serial int8 ", COLUMN_INTEGER, 64, 20},
    {" decimal numeric dec fixed ", COLUMN_DECIMAL, 0, 10},
    {" float float4 ", COLUMN_FLOAT, 0, 12},
    {" double real float8 ", COLUMN_DOUBLE, 0, 22},
    {" bit ", COLUMN_BIT, 64, 0},
    {" year ", COLUMN_YEAR, 0, 4},
    {" date ", COLUMN_DATE, 0, 0},
    {" datetime ", COLUMN_DATETIME, 0, 0},
    {" timestamp ", COLUMN_TIMESTAMP, 0, 0},
    {" time ", COLUMN_TIME, 0, 0},
    {" char varchar character nchar nvarchar national tinytext text mediumtext longtext ", COLUMN_TEXT, 0, 0},
    {" binary varbinary tinyblob blob mediumblob longblob ", COLUMN_BINARY, 0, 0},
    {" enum ", COLUMN_ENUM, 0, 0},
    {" set ", COLUMN_SET, 0, 0},
    {" json ", COLUMN_JSON, 0, 0},
    {" geometry point linestring polygon multipoint multilinestring multipolygon geometrycollection "
     "geomcollection vector ",
     COLUMN_SPATIAL, 0, 0},
};

static const struct type_name *find_type_name(const char *word, struct arena *arena)
{
    const char *spaced = arena_format(arena, " %s ", word);
    for (size_t i = 0; i < G_N_ELEMENTS(type_names); i++) {
        if (strstr(type_names[i].names, spaced))
            return &type_names[i];
    }
    return NULL;
}

static char unescape_label_character(char escaped)
{
    return escaped == 'n' ? '\n' : escaped == 'r' ? '\r' : escaped == '0' ? '\0' : escaped;
}

/* Unquotes a label where it stands, and returns what follows it; NULL if it never ends. */
static char *read_label(char *quote, struct text *label)
{
    char *out = quote + 1;
    for (char *at = quote + 1; *at; at++) {
        if (*at == *quote && at[1] != *quote) {
            *label = (struct text){quote + 1, (size_t)(out - quote - 1)};
            return at + 1;
        }
        if (*at == '\\' && at[1])
            *out++ = unescape_label_character(*++at);
        else
            *out++ = *at == *quote ? *++at : *at;
    }
    return NULL;
}

static bool read_labels(char *list, struct column_type *type, struct arena *arena)
{
    size_t most = 1;
    for (const char *comma = list; (comma = strchr(comma, ',')); comma++)
        most++;
    struct text *labels = ARENA_NEW(arena, struct text, most);
    type->labels = labels;
    do {
        list += 1 + strspn(list + 1, " ");
        if ((*list != '\'' && *list != '"') || !(list = read_label(list, &labels[type->label_count++])))
            return false;
        list += strspn(list, " ");
    } while (*list == ',');
    return *list == ')';
}

/* Reads "(a)" or "(a,b)". */
static bool read_sizes(const char *list, int sizes[2])
{
    for (int i = 0; i < 2; i++) {
        char *end;
        guint64 size = g_ascii_strtoull(list + 1, &end, 10);
        if (end == list + 1 || size > G_MAXINT)
            return false;
        sizes[i] = (int)size;
        list = end + strspn(end, " ");
        if (*list != ',')
            break;
    }
    return *list == ')';
}

static void apply_sizes(struct column_type *type, const char *word, const int sizes[2])
{
    bool is_time =
        type->kind == COLUMN_DATETIME || type->kind == COLUMN_TIMESTAMP || type->kind == COLUMN_TIME;
    type->scale = is_time ? sizes[0] : sizes[1];
    if (type->kind == COLUMN_DECIMAL && sizes[0] >= 0)
        type->scale = MAX(type->scale, 0);
    if (type->kind == COLUMN_FLOAT && sizes[0] > 24 && sizes[1] < 0)
        type->kind = COLUMN_DOUBLE;
    if (strcmp(word, "binary") == 0)
        type->padded_to = sizes[0];
    type->length = sizes[0];
    type->is_fixed_length =
        !strstr(word, "var") && (strstr(word, "char") || strstr(word, "binary") || strstr(word, "national"));
    if (g_str_has_suffix(word, "text") || g_str_has_suffix(word, "blob")) {
        int bits = g_str_has_prefix(word, "tiny") ? 8 : word[0] == 'm' ? 24 : word[0] == 'l' ? 32 : 16;
        type->most_bytes = sizes[0] > 0 ? sizes[0] : (INT64_C(1) << bits) - 1;
    }
}

static int zerofill_width(const struct column_type *type, const struct type_name *name, int length)
{
    if (type->kind == COLUMN_DECIMAL && length > 0)
        return length + (type->scale > 0);
    return length > 0 && (type->kind == COLUMN_INTEGER || type->scale >= 0) ? length : name->zerofill_width;
}

bool column_type_parse(struct text declaration, struct column_type *type, struct arena *arena,
                       struct error *error)
{
    declaration = text_trim(declaration);
    const char *written = arena_copy(arena, declaration).data;
    g_autofree char *lower = g_ascii_strdown(written, -1);
    const char *word = arena_copy(arena, (struct text){lower, strcspn(lower, " (")}).data;
    const struct type_name *name = find_type_name(word, arena);
    if (!name)
        return error_set(
            error,
            "unknown column type \"%.*s\"; write it as in CREATE TABLE, such as `bigint unsigned`, "
            "`datetime(3)` or `varchar`",
            TEXT_FORMAT(declaration));
    *type = (struct column_type){.kind = name->kind, .is_declared = true, .bits = name->bits};
    char *list = strchr(written, '(');
    bool has_labels = name->kind == COLUMN_ENUM || name->kind == COLUMN_SET;
    int sizes[2] = {SCALE_UNSTATED, SCALE_UNSTATED};
    if (list && !(has_labels ? read_labels(list, type, arena) : read_sizes(list, sizes)))
        return error_set(error,
                         "cannot read the brackets of \"%.*s\"; in YAML, a type with a comma needs quotes",
                         TEXT_FORMAT(declaration));
    apply_sizes(type, word, sizes);
    bool is_number = name->zerofill_width > 0;
    if (is_number && strstr(lower, "zerofill"))
        type->padded_to = zerofill_width(type, name, sizes[0]);
    type->is_unsigned = name->kind == COLUMN_BIT || strcmp(word, "serial") == 0 ||
                        (is_number && (strstr(lower, "unsigned") || type->padded_to > 0));
    return (type->scale <= (is_number ? 38 : 6) && type->padded_to <= 255) ||
           error_set(error, "MySQL has no type as large as \"%.*s\"", TEXT_FORMAT(declaration));
}
