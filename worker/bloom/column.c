#include "worker/bloom/column.h"

#include "common/mysql/catalog.h"

const char *const bloom_kind_names[] = {"integer", "exact", "folded"};

enum { FIRST_PRINTABLE = ' ', PRINTABLE_COUNT = '~' - ' ' + 1, WEIGHED_AT_ONCE = 200 };

/* These compare by one weight for each ASCII character. A language's own collation can join two, as in "ch".
 */
static const char plain_collations[] =
    "^(latin1_swedish|(ascii|latin1|utf8|utf8mb3|utf8mb4)_(general|unicode|unicode_520|0900_ai|uca1400_ai|"
    "uca1400_nopad_ai))(_nopad)?_ci$";

static void append_weighing(GString *sql, const struct bloom_column *column, struct text value)
{
    sql_append(sql, "%sWEIGHT_STRING(CONVERT(CONVERT(%b USING utf8mb4) USING %n) COLLATE %n)",
               sql->len ? ", " : "SELECT ", value, column->character_set, column->collation);
}

static size_t weight_at(const struct bloom_column *column, struct text weights, size_t index)
{
    const unsigned char *bytes = (const unsigned char *)weights.data + index * column->weight_bytes;
    return column->weight_bytes == 1 ? bytes[0] : (size_t)bytes[0] << 8 | bytes[1];
}

static bool learn_weights(struct bloom_column *column, struct session *session, struct error *error)
{
    char printable[PRINTABLE_COUNT];
    for (int i = 0; i < PRINTABLE_COUNT; i++)
        printable[i] = (char)(FIRST_PRINTABLE + i);
    g_autoptr(GString) sql = g_string_new(NULL);
    append_weighing(sql, column, (struct text){printable, sizeof printable});
    struct mysql_result result;
    if (!mysql_connection_query(session->mysql, &result, &column->arena, error, "%s", sql->str))
        return false;
    struct text weights = mysql_result_text(&result, 0, 0);
    column->weight_bytes = weights.size / PRINTABLE_COUNT;
    column->ascii_of_weight = ARENA_NEW(&column->arena, char, UINT16_MAX + 1);
    bool is_plain = weights.size == PRINTABLE_COUNT || weights.size == 2 * (size_t)PRINTABLE_COUNT;
    for (size_t i = 0; is_plain && i < PRINTABLE_COUNT; i++) {
        char *known = &column->ascii_of_weight[weight_at(column, weights, i)];
        is_plain = !*known || *known == g_ascii_tolower(printable[i]);
        *known = g_ascii_tolower(printable[i]);
    }
    return is_plain ||
           error_set(error, "its collation %s takes different ASCII characters as equal", column->collation);
}

static bool choose_kind(struct bloom_column *column, const struct mysql_column *described,
                        struct session *session, struct error *error)
{
    if (!column_type_parse(text_from(described->declared_type), &column->type, &column->arena, error))
        return false;
    column->character_set = described->character_set;
    column->collation = described->collation;
    bool is_text = column->type.kind == COLUMN_TEXT && *described->collation;
    if (column->type.kind == COLUMN_INTEGER)
        column->kind = BLOOM_INTEGER;
    else if (column->type.kind == COLUMN_BINARY || (is_text && g_str_has_suffix(column->collation, "_bin")))
        column->kind = BLOOM_EXACT;
    else if (is_text && g_regex_match_simple(plain_collations, column->collation, 0, 0))
        column->kind = BLOOM_FOLDED;
    else if (is_text)
        return error_set(error,
                         "under its collation %s a filter can't tell which spellings are equal; use a _bin, "
                         "general_ci, unicode_ci or language-neutral ai_ci one",
                         column->collation);
    else
        return error_set(error, "it is %s, and a filter needs an integer, text or binary column",
                         described->declared_type);
    return column->kind != BLOOM_FOLDED || learn_weights(column, session, error);
}

static bool check_table(const struct mysql_table *table, const char *name, struct error *error)
{
    for (const struct mysql_foreign_key *key = table->foreign_keys;
         key < table->foreign_keys + table->foreign_key_count; key++) {
        for (size_t i = 0; key->acts_on_update && i < key->columns.count; i++) {
            if (g_ascii_strcasecmp(key->columns.items[i], name) == 0)
                return error_set(
                    error, "the foreign key %s changes it ON UPDATE, which makes no change event", key->name);
        }
    }
    for (const struct mysql_index *index = table->indexes; index < table->indexes + table->index_count;
         index++) {
        if (!index->is_partial && index->columns.count > 0 &&
            g_ascii_strcasecmp(index->columns.items[0], name) == 0)
            return true;
    }
    return error_set(error,
                     "no index starts with the whole of it, and a build needs one to read it in pages");
}

static const char *define(struct bloom_column *column, const struct bloom_filter *filter,
                          struct string_list topics)
{
    const char *definition = arena_format(&column->arena, "%s %s %s %s", filter->table_text, filter->column,
                                          bloom_kind_names[column->kind], column->collation);
    for (size_t i = 0; i < topics.count; i++)
        definition = arena_format(&column->arena, "%s %s", definition, topics.items[i]);
    return definition;
}

static bool describe(struct bloom_column *column, struct session *session, const struct bloom_filter *filter,
                     struct error *error)
{
    struct mysql_table table;
    if (!session_open_mysql(session, error) ||
        !mysql_catalog_read_table(session->mysql, filter->database, filter->table, &table, &column->arena,
                                  error))
        return false;
    const struct mysql_column *described = mysql_table_find_column(&table, filter->column);
    if (!described)
        return error_set(error, "%s has no column %s, or the account can't see it", filter->table_text,
                         filter->column);
    if (!choose_kind(column, described, session, error) || !check_table(&table, filter->column, error))
        return error_prefix(error, "column %s of %s", filter->column, filter->table_text);
    column->definition = define(column, filter, bloom_filter_topics(filter, session->configuration));
    return true;
}

struct bloom_column *bloom_column_read(struct session *session, const struct bloom_filter *filter,
                                       struct error *error)
{
    struct bloom_column *column = g_atomic_rc_box_new0(struct bloom_column);
    if (!describe(column, session, filter, error))
        g_clear_pointer(&column, bloom_column_free);
    return column;
}

struct bloom_column *bloom_column_hold(struct bloom_column *column)
{
    return g_atomic_rc_box_acquire(column);
}

static void clear(void *column)
{
    arena_free(&((struct bloom_column *)column)->arena);
}

void bloom_column_free(struct bloom_column *column)
{
    if (column)
        g_atomic_rc_box_release_full(column, clear);
}

static struct text without_padding(struct text value)
{
    while (value.size > 0 && (value.data[value.size - 1] == ' ' || value.data[value.size - 1] == '\0'))
        value.size--;
    return value;
}

static struct text without_zerofill(struct text value)
{
    while (value.size > 1 && value.data[0] == '0')
        value = (struct text){value.data + 1, value.size - 1};
    return value;
}

/* False unless it is all printable ASCII. */
static bool fold_ascii(struct text *value, struct arena *arena)
{
    char *folded = arena_allocate(arena, value->size + 1);
    for (size_t i = 0; i < value->size; i++) {
        if (!g_ascii_isprint(value->data[i]))
            return false;
        folded[i] = g_ascii_tolower(value->data[i]);
    }
    *value = without_padding((struct text){folded, value->size});
    return true;
}

/* The ASCII text that has these weights, as "strasse" has those of "Straße"; no `data` if there is none. */
static struct text fold_weights(const struct bloom_column *column, struct text weights, struct arena *arena)
{
    size_t size = weights.size / column->weight_bytes;
    char *folded = arena_allocate(arena, size + 1);
    for (size_t i = 0; i < size; i++) {
        folded[i] = column->ascii_of_weight[weight_at(column, weights, i)];
        if (!folded[i])
            return (struct text){0};
    }
    return without_padding((struct text){folded, size});
}

static bool fold_by_weighing(const struct bloom_column *column, struct session *session, struct text **values,
                             size_t count, struct arena *arena, struct error *error)
{
    g_autoptr(GString) sql = g_string_new(NULL);
    for (size_t i = 0; i < count; i++)
        append_weighing(sql, column, *values[i]);
    struct mysql_result weights;
    if (!session_open_mysql(session, error) ||
        !mysql_connection_query(session->mysql, &weights, arena, error, "%s", sql->str))
        return false;
    for (size_t i = 0; i < count; i++)
        *values[i] = fold_weights(column, mysql_result_text(&weights, 0, i), arena);
    return true;
}

bool bloom_column_spell(const struct bloom_column *column, struct session *session, struct text *values,
                        size_t *count, struct arena *arena, struct error *error)
{
    struct text *unfolded[WEIGHED_AT_ONCE];
    size_t waiting = 0, kept = 0;
    for (size_t i = 0; i < *count; i++) {
        if (column->kind != BLOOM_FOLDED)
            values[i] =
                column->kind == BLOOM_INTEGER ? without_zerofill(values[i]) : without_padding(values[i]);
        else if (!fold_ascii(&values[i], arena))
            unfolded[waiting++] = &values[i];
        if (waiting == WEIGHED_AT_ONCE || (waiting > 0 && i + 1 == *count)) {
            if (!fold_by_weighing(column, session, unfolded, waiting, arena, error))
                return false;
            waiting = 0;
        }
    }
    for (size_t i = 0; i < *count; i++) {
        if (values[i].data)
            values[kept++] = values[i];
    }
    *count = kept;
    return true;
}

uint64_t bloom_id_of(struct text value)
{
    uint64_t id = 0;
    for (size_t i = 0; i < value.size && g_ascii_isdigit(value.data[i]); i++)
        id = id * 10 + (uint64_t)(value.data[i] - '0');
    return id;
}
