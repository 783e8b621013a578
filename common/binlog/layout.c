#include "common/binlog/layout.h"

#include <xxhash.h>

#include "common/binlog/character_set.h"

enum { MOST_COLUMNS = 4096 + 64 /* the server adds hidden ones */, HASH_SIZE = 8 };

static const struct {
    const char *names; /* in the catalog, each between spaces; the first is the usual one */
    unsigned size;     /* of a value, without any fraction of a second */
    bool is_number;
} types[256] = {
    [STORED_TINY] = {" tinyint ", 1, true},
    [STORED_SHORT] = {" smallint ", 2, true},
    [STORED_INT24] = {" mediumint ", 3, true},
    [STORED_LONG] = {" int ", 4, true},
    [STORED_LONGLONG] = {" bigint ", 8, true},
    [STORED_FLOAT] = {" float ", 4, true},
    [STORED_DOUBLE] = {" double ", 8, true},
    [STORED_DECIMAL] = {" decimal ", 0, true},
    [STORED_YEAR] = {" year ", 1, true},
    [STORED_DATE] = {" date ", 3, false},
    [STORED_OLD_TIMESTAMP] = {" timestamp ", 4, false},
    [STORED_OLD_TIME] = {" time ", 3, false},
    [STORED_OLD_DATETIME] = {" datetime ", 8, false},
    [STORED_TIMESTAMP] = {" timestamp ", 4, false},
    [STORED_TIME] = {" time ", 3, false},
    [STORED_DATETIME] = {" datetime ", 5, false},
    [STORED_BIT] = {.names = " bit "},
    [STORED_ENUM] = {.names = " enum "},
    [STORED_SET] = {.names = " set "},
    [STORED_STRING] = {.names = " char binary uuid inet4 inet6 "},
    [STORED_VARCHAR] = {.names = " varchar varbinary "},
    [STORED_COMPRESSED_VARCHAR] = {.names = " varchar varbinary "},
    [STORED_BLOB] = {.names = " longtext tinytext text mediumtext tinyblob blob mediumblob longblob "},
    [STORED_COMPRESSED_BLOB] = {.names =
                                    " longtext tinytext text mediumtext tinyblob blob mediumblob longblob "},
    [STORED_JSON] = {.names = " json "},
    [STORED_VECTOR] = {.names = " vector "},
    [STORED_GEOMETRY] = {.names =
                             " geometry point linestring polygon multipoint multilinestring multipolygon "
                             "geometrycollection geomcollection "},
};

unsigned layout_decimal_size(unsigned digits)
{
    return digits / 9 * 4 + (digits % 9 + 1) / 2;
}

/* Works out the sizes. False unless the column is one that a server can have. */
static bool measure(struct stored_column *column)
{
    enum { MOST_DIGITS = 65, MOST_FRACTION_DIGITS = 6 };
    column->size = types[column->type].size;
    switch (column->type) {
    case STORED_DECIMAL:
        column->size =
            layout_decimal_size(column->length - column->scale) + layout_decimal_size(column->scale);
        return column->length > 0 && column->length <= MOST_DIGITS && column->scale <= column->length;
    case STORED_TIMESTAMP:
    case STORED_DATETIME:
    case STORED_TIME:
        column->size += (column->scale + 1) / 2;
        return column->scale <= MOST_FRACTION_DIGITS;
    case STORED_BIT:
    case STORED_ENUM:
    case STORED_SET:
        column->size = column->type == STORED_BIT ? (column->length + 7) / 8 : column->length;
        return column->size >= 1 && column->size <= 8;
    case STORED_STRING:
    case STORED_VARCHAR:
    case STORED_COMPRESSED_VARCHAR:
        column->prefix_size = column->length > UINT8_MAX ? 2 : 1;
        return true;
    default:
        column->prefix_size = column->size > 0 ? 0 : column->length;
        return column->size > 0 ? column->scale == 0
                                : types[column->type].names && column->length >= 1 && column->length <= 4;
    }
}

static void read_metadata(struct stored_column *column, struct input *metadata)
{
    switch (column->type) {
    case STORED_VARCHAR:
    case STORED_COMPRESSED_VARCHAR:
        column->length = (unsigned)input_number(metadata, 2);
        break;
    case STORED_DECIMAL:
        column->length = (unsigned)input_number(metadata, 1);
        column->scale = (unsigned)input_number(metadata, 1);
        break;
    case STORED_TIMESTAMP:
    case STORED_DATETIME:
    case STORED_TIME:
        column->scale = (unsigned)input_number(metadata, 1);
        break;
    case STORED_BIT:
        column->length = (unsigned)input_number(metadata, 1);
        column->length += 8 * (unsigned)input_number(metadata, 1);
        break;
    case STORED_STRING: { /* the real type, two of whose bits also hold the top of the length, inverted */
        unsigned real = (unsigned)input_number(metadata, 1);
        column->type = real | 0x30;
        column->length = (unsigned)input_number(metadata, 1) | (~real & 0x30) << 4;
        break;
    }
    default:
        if (column->type == STORED_FLOAT || column->type == STORED_DOUBLE || types[column->type].size == 0)
            column->length = (unsigned)input_number(metadata, 1);
    }
}

/* The fields of full metadata, by their numbers. */
enum {
    FIELD_SIGNS = 1,
    FIELD_DEFAULT_COLLATION = 2, /* the list for each column is the next field */
    FIELD_NAMES = 4,
    FIELD_SET_LABELS = 5,
    FIELD_ENUM_LABELS = 6,
    FIELD_DEFAULT_COLLATION_OF_LABELS = 10,
    FIELD_COUNT = 12,
};

/* Gives the collations of a kind of column, one after the other. */
struct collation_list {
    struct input input;
    bool has_default; /* so `input` has only the exceptions, each after its column's index */
    uint64_t usual, index;
};

static struct collation_list open_collations(const struct input *fields)
{
    struct collation_list list = {.has_default = fields[0].rest.size > 0};
    list.input = fields[!list.has_default];
    list.usual = list.has_default ? input_packed(&list.input) : 0;
    return list;
}

static const char *next_character_set(struct collation_list *list, collation_names *collations)
{
    struct input ahead = list->input;
    uint64_t collation = list->usual;
    if (!list->has_default || (ahead.rest.size > 0 && input_packed(&ahead) == list->index)) {
        collation = input_packed(&ahead);
        list->input = ahead;
    }
    list->index++;
    const char *name = g_hash_table_lookup(collations, GUINT_TO_POINTER(collation));
    return name ? name : "unknown";
}

static void append_labels(GString *declaration, struct stored_column *column, struct input *labels,
                          struct arena *arena)
{
    for (uint64_t i = 0, count = input_packed(labels); i < count && !labels->is_short; i++) {
        struct text label = input_take(labels, input_packed(labels));
        if (!character_set_to_utf8(column->character_set, &label, arena)) {
            label = TEXT("?");
            column->may_have_wrong_labels = true;
        }
        g_string_append(declaration, i == 0 ? "('" : ",'");
        for (const char *at = label.data; at < label.data + label.size; at++) {
            if (*at == '\'' || *at == '\\' || *at == '\0')
                g_string_append_c(declaration, '\\');
            g_string_append_c(declaration, *at ? *at : '0');
        }
        g_string_append(declaration, i + 1 == count ? "')" : "'");
    }
}

/* Only as much as it takes to read a value. */
static const char *declare(struct stored_column *column, struct input *fields, struct arena *arena)
{
    const char *names = types[column->type].names + 1;
    g_autoptr(GString) declaration = g_string_new_len(names, (gssize)strcspn(names, " "));
    bool is_binary = strcmp(column->character_set, "binary") == 0;
    if (column->type == STORED_ENUM || column->type == STORED_SET)
        append_labels(declaration, column,
                      &fields[column->type == STORED_SET ? FIELD_SET_LABELS : FIELD_ENUM_LABELS], arena);
    else if (column->type == STORED_DECIMAL)
        g_string_append_printf(declaration, "(%u,%u)", column->length, column->scale);
    else if (column->type == STORED_STRING && is_binary)
        g_string_printf(declaration, "binary(%u)", column->length);
    else if (is_binary && column->type != STORED_GEOMETRY && column->type != STORED_VECTOR)
        g_string_assign(declaration, "longblob");
    else if (strstr(names, "time"))
        g_string_append_printf(declaration, "(%u)", column->scale);
    return arena_format(arena, "%s%s", declaration->str, column->is_unsigned ? " unsigned" : "");
}

static bool read_full_metadata(struct binlog_layout *layout, struct input *fields, bool is_mariadb,
                               collation_names *collations, struct arena *arena)
{
    struct collation_list of_text = open_collations(&fields[FIELD_DEFAULT_COLLATION]);
    struct collation_list of_labels = open_collations(&fields[FIELD_DEFAULT_COLLATION_OF_LABELS]);
    size_t numbers = 0;
    for (struct stored_column *column = layout->columns; column < layout->columns + layout->count; column++) {
        column->name =
            arena_copy(arena, input_take(&fields[FIELD_NAMES], input_packed(&fields[FIELD_NAMES]))).data;
        if (types[column->type].is_number)
            column->is_unsigned =
                bitmap_has(fields[FIELD_SIGNS].rest, numbers++ ^ 7); /* the highest bit first */
        else if (column->type == STORED_ENUM || column->type == STORED_SET)
            column->character_set = next_character_set(&of_labels, collations);
        else if (column->prefix_size > 0 && column->type != STORED_JSON &&
                 (column->type != STORED_GEOMETRY || is_mariadb))
            column->character_set = next_character_set(&of_text, collations);
        column->declaration = declare(column, fields, arena);
    }
    return !fields[FIELD_NAMES].is_short && !fields[FIELD_SET_LABELS].is_short &&
           !fields[FIELD_ENUM_LABELS].is_short && !of_text.input.is_short && !of_labels.input.is_short &&
           numbers <= 8 * fields[FIELD_SIGNS].rest.size;
}

void layout_take_names(struct input *map, struct text *database, struct text *table)
{
    *database = input_take(map, input_number(map, 1));
    input_take(map, 1);
    *table = input_take(map, input_number(map, 1));
    input_take(map, 1);
}

bool layout_parse_map(struct binlog_layout *layout, struct text map, bool is_mariadb,
                      collation_names *collations, struct arena *arena)
{
    struct input input = {.rest = map};
    struct text database, table;
    layout_take_names(&input, &database, &table);
    struct text stored_types = input_take(&input, input_packed(&input));
    struct input metadata = {.rest = input_take(&input, input_packed(&input))};
    input_bitmap(&input, stored_types.size); /* which may be NULL */
    if (stored_types.size == 0 || stored_types.size > MOST_COLUMNS)
        return false;
    *layout = (struct binlog_layout){arena_copy(arena, database).data, arena_copy(arena, table).data,
                                     ARENA_NEW(arena, struct stored_column, stored_types.size),
                                     stored_types.size, false};
    for (size_t i = 0; i < layout->count; i++) {
        layout->columns[i] = (struct stored_column){(unsigned char)stored_types.data[i], .name = "",
                                                    .declaration = "", .character_set = ""};
        read_metadata(&layout->columns[i], &metadata);
        if (!measure(&layout->columns[i]))
            return false;
    }
    struct input fields[FIELD_COUNT] = {0};
    while (input.rest.size > 0) {
        uint64_t field = input_number(&input, 1);
        struct text content = input_take(&input, input_packed(&input));
        if (field < FIELD_COUNT)
            fields[field].rest = content;
    }
    layout->is_self_described = fields[FIELD_NAMES].rest.size > 0;
    return !input.is_short && !metadata.is_short && metadata.rest.size == 0 &&
           (!layout->is_self_described || read_full_metadata(layout, fields, is_mariadb, collations, arena));
}

static bool is_stored_as(size_t type, const struct mysql_column *listed)
{
    g_autofree char *spaced = g_strconcat(" ", listed->type, " ", NULL);
    return strstr(types[type].names, spaced);
}

static bool can_be(const struct stored_column *column, const struct mysql_column *listed)
{
    bool has_scale = column->type == STORED_DECIMAL || strstr(listed->type, "time");
    return is_stored_as(column->type, listed) && (!has_scale || (int)column->scale == listed->scale);
}

/* No metadata shows ZEROFILL, a FLOAT's decimals, or which of MariaDB's own types a BINARY is. */
static bool may_hide_form(const struct stored_column *column, bool is_mariadb)
{
    if (column->type == STORED_STRING)
        return is_mariadb && strcmp(column->character_set, "binary") == 0 &&
               (column->length == 4 || column->length == 16);
    return column->type == STORED_FLOAT || column->type == STORED_DOUBLE ||
           (column->is_unsigned && column->type != STORED_YEAR);
}

static void refine(struct stored_column *column, const struct mysql_column *listed, bool is_mariadb)
{
    if (!may_hide_form(column, is_mariadb))
        return;
    if (listed && can_be(column, listed) && !*listed->character_set &&
        listed->is_unsigned == column->is_unsigned) {
        if (strcmp(listed->type, "binary") != 0)
            column->declaration = listed->declared_type;
    } else { /* an ALTER that changes the form is swept, but one that widens a ZEROFILL need not be */
        column->has_unknown_form = !listed || strstr(listed->declared_type, " zerofill");
    }
}

bool layout_complete(struct binlog_layout *layout, const struct mysql_table *catalog, bool is_mariadb)
{
    for (size_t i = 0; layout->is_self_described && i < layout->count; i++)
        refine(&layout->columns[i], mysql_table_find_column(catalog, layout->columns[i].name), is_mariadb);
    /* The catalog leaves out hidden columns, and those on which the account has no grant. */
    for (size_t i = 0; !layout->is_self_described && i < catalog->column_count; i++) {
        const struct mysql_column *listed = &catalog->columns[i];
        if (listed->position >= layout->count || !can_be(&layout->columns[listed->position], listed))
            return false;
        struct stored_column *column = &layout->columns[listed->position];
        column->name = listed->name;
        column->declaration = listed->declared_type;
        column->character_set = *listed->character_set ? listed->character_set : "binary";
        column->is_unsigned = listed->is_unsigned;
        column->may_have_wrong_labels = true;
    }
    return layout->is_self_described || catalog->column_count > 0;
}

static void append_string(GString *out, const char *string)
{
    g_string_append_len(out, string, (gssize)strlen(string) + 1);
}

void layout_list_former_types(const struct binlog_layout *layout, const struct mysql_table *catalog,
                              GString *out)
{
    const struct mysql_column *retyped = NULL, *end = catalog->columns + catalog->column_count;
    if (catalog->column_count == 0 || end[-1].position + 1 != layout->count)
        return;
    for (const struct mysql_column *listed = catalog->columns; listed < end; listed++) {
        if (listed->position < layout->count && can_be(&layout->columns[listed->position], listed))
            continue;
        if (retyped || listed->position >= layout->count)
            return;
        retyped = listed;
    }
    if (!retyped)
        return;
    const char *names = types[layout->columns[retyped->position].type].names + 1;
    append_string(out, retyped->name);
    g_string_append_c(g_string_append_len(out, names, (gssize)strcspn(names, " ")), '\0');
}

void layout_format(const struct binlog_layout *layout, GString *out)
{
    g_string_set_size(out, HASH_SIZE);
    append_string(out, layout->database);
    append_string(out, layout->table);
    for (const struct stored_column *column = layout->columns; column < layout->columns + layout->count;
         column++) {
        const unsigned char numbers[] = {
            column->type,        column->length & UINT8_MAX,
            column->length >> 8, column->scale,
            column->is_unsigned, column->may_have_wrong_labels | column->has_unknown_form << 1};
        g_string_append_len(out, (const char *)numbers, sizeof numbers);
        append_string(out, column->name);
        append_string(out, column->declaration);
        append_string(out, column->character_set);
    }
    XXH64_canonicalFromHash((XXH64_canonical_t *)out->str,
                            XXH64(out->str + HASH_SIZE, out->len - HASH_SIZE, 0));
}

bool layout_parse(struct binlog_layout *layout, struct text text, struct arena *arena)
{
    enum { SHORTEST_COLUMN = 9 };
    struct input input = {.rest = text};
    input_take(&input, HASH_SIZE);
    *layout = (struct binlog_layout){.database = input_string(&input).data};
    layout->table = input_string(&input).data;
    size_t room = MIN(input.rest.size / SHORTEST_COLUMN, MOST_COLUMNS);
    layout->columns = ARENA_NEW(arena, struct stored_column, room);
    while (input.rest.size > 0 && layout->count < room) {
        struct stored_column *column = &layout->columns[layout->count++];
        column->type = (unsigned)input_number(&input, 1);
        column->length = (unsigned)input_number(&input, 2);
        column->scale = (unsigned)input_number(&input, 1);
        column->is_unsigned = input_number(&input, 1);
        uint64_t doubts = input_number(&input, 1);
        column->may_have_wrong_labels = doubts & 1;
        column->has_unknown_form = doubts & 2;
        column->name = input_string(&input).data;
        column->declaration = input_string(&input).data;
        column->character_set = input_string(&input).data;
        if (!measure(column))
            return false;
    }
    return !input.is_short && input.rest.size == 0 && layout->count > 0;
}
