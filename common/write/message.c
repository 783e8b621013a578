#include "common/write/message.h"

#include "common/sql/decimal.h"

enum member { MEMBER_OP, MEMBER_TABLE, MEMBER_KEY, MEMBER_SET, MEMBER_ADD, MEMBER_ID, MEMBER_COUNT };

static enum member find_member(struct text name)
{
    static const struct text names[] = {{"op", 2},  {"table", 5}, {"key", 3},
                                        {"set", 3}, {"add", 3},   {"id", 2}};
    enum member member = 0;
    while (member < MEMBER_COUNT &&
           (name.size != names[member].size || name.data[0] != names[member].data[0] ||
            !text_equal(name, names[member])))
        member++;
    return member;
}

/* Serialisers write null for a field that was never set, so null means absent. */
static bool collect_members(const struct datum *root, const struct datum *members[], struct error *error)
{
    if (root->kind != DATUM_OBJECT)
        return error_set(error, "a write message is an object, not %s", json_kind_name(root->kind));
    unsigned seen = 0;
    DATUM_FOR_EACH (node, root) {
        enum member member = find_member(node->name);
        if (member == MEMBER_COUNT)
            return error_set(error, "unknown member \"%.*s\"; a write has op, table, key, set, add and id",
                             TEXT_EXCERPT(node->name));
        if (seen & (1U << member))
            return error_set(error, "\"%.*s\" is given twice", TEXT_EXCERPT(node->name));
        seen |= 1U << member;
        members[member] = node->kind == DATUM_NULL ? NULL : node;
    }
    return true;
}

static bool read_op(const struct datum *node, enum write_op *op, struct error *error)
{
    static const char *const names[] = {"upsert", "update", "insert", "delete"};
    struct text name = datum_string(node);
    for (*op = 0; name.size == 6 && *op < G_N_ELEMENTS(names); (*op)++) {
        if (memcmp(name.data, names[*op], 6) == 0 || g_ascii_strncasecmp(name.data, names[*op], 6) == 0)
            return true;
    }
    return error_set(error, "\"op\" must be upsert, update, insert or delete");
}

/* The server refuses an empty or long name, a trailing space and characters beyond U+FFFF. */
static bool is_table_name(struct text table)
{
    size_t characters = 0, dots = 0;
    for (size_t i = 0; i <= table.size; i++) {
        unsigned char byte = i < table.size ? (unsigned char)table.data[i] : '.';
        if (byte == '.') {
            if (characters == 0 || characters > WRITE_MESSAGE_LONGEST_NAME || table.data[i - 1] == ' ')
                return false;
            characters = 0;
            dots++;
        } else if (byte < ' ' || byte >= 0xf0) {
            return false;
        } else {
            characters += (byte & 0xc0) != 0x80;
        }
    }
    return dots <= 2;
}

static bool read_id(const struct datum *node, struct text *id, struct error *error)
{
    if (!node)
        return true;
    if (node->kind != DATUM_STRING && node->kind != DATUM_NUMBER)
        return error_set(error, "\"id\" must be a string or a number, not %s", json_kind_name(node->kind));
    size_t characters = 0;
    for (size_t i = 0; i < node->text.size; i++)
        characters += (node->text.data[i] & 0xc0) != 0x80;
    *id = node->text;
    return characters <= WRITE_MESSAGE_LONGEST_ID ||
           error_set(error, "\"id\" is longer than %d characters", WRITE_MESSAGE_LONGEST_ID);
}

static bool read_columns(const struct datum *node, unsigned most, const struct datum **columns,
                         struct error *error)
{
    if (node && node->kind != DATUM_OBJECT)
        return error_set(error, "\"%.*s\" must be an object of columns and values, not %s",
                         TEXT_EXCERPT(node->name), json_kind_name(node->kind));
    if (node && node->count > most)
        return error_set(error, "\"%.*s\" has more than %u columns", TEXT_EXCERPT(node->name), most);
    *columns = node && node->count > 0 ? node : NULL;
    return true;
}

const struct datum *write_message_binary_member(const struct datum *node)
{
    const struct datum *member = node + 1;
    return node->kind == DATUM_OBJECT && node->count == 1 && member->kind == DATUM_STRING &&
                   (text_is(member->name, "hex") || text_is(member->name, "base64"))
               ? member
               : NULL;
}

static bool check_values(const struct write_message *message, struct error *error)
{
    DATUM_FOR_EACH (value, message->key) {
        bool is_container = value->kind == DATUM_OBJECT || value->kind == DATUM_ARRAY;
        if (value->kind == DATUM_NULL || (is_container && !write_message_binary_member(value)))
            return error_set(error, "key column %.*s cannot be %s", TEXT_EXCERPT(value->name),
                             json_kind_name(value->kind));
    }
    DATUM_FOR_EACH (value, message->add) {
        struct decimal number;
        if (value->kind != DATUM_NUMBER && !decimal_parse(datum_string(value), &number))
            return error_set(error, "\"add\" needs a number for %.*s, not %.*s", TEXT_EXCERPT(value->name),
                             TEXT_EXCERPT(value->text));
    }
    return true;
}

static bool check_op(const struct write_message *message, struct error *error)
{
    if (message->op != WRITE_INSERT && !message->key)
        return error_set(error, "\"key\" is missing; only an insert may leave it out");
    if (message->add && (message->op == WRITE_INSERT || message->op == WRITE_DELETE))
        return error_set(error, "\"add\" is only for an upsert or an update");
    if (message->op == WRITE_UPDATE && !message->set && !message->add)
        return error_set(error, "an update needs \"set\" or \"add\"");
    if (message->op == WRITE_INSERT && !message->set && !message->key)
        return error_set(error, "an insert needs \"set\"");
    if (message->op == WRITE_DELETE && message->set && message->set->count > 1)
        return error_set(error, "a delete may \"set\" only the table's version_column");
    return true;
}

bool write_message_parse(struct json_parser *parser, struct text bytes, struct write_message *message,
                         struct error *error)
{
    *message = (struct write_message){0};
    if (bytes.size > WRITE_MESSAGE_MOST_BYTES)
        return error_set(error, "the message is larger than the limit of %d bytes", WRITE_MESSAGE_MOST_BYTES);
    if (bytes.size == 0)
        return error_set(error, "the message is empty");
    const struct datum *root = json_parse(parser, text_trim(bytes), error), *members[MEMBER_COUNT] = {0};
    if (!root || !collect_members(root, members, error))
        return false;
    message->table = datum_string(members[MEMBER_TABLE]);
    if (!is_table_name(message->table))
        return error_set(error, "\"table\" must be a name such as shop.stock, or stock");
    return read_op(members[MEMBER_OP], &message->op, error) &&
           read_id(members[MEMBER_ID], &message->id, error) &&
           read_columns(members[MEMBER_KEY], WRITE_MESSAGE_MOST_KEY_COLUMNS, &message->key, error) &&
           read_columns(members[MEMBER_SET], WRITE_MESSAGE_MOST_COLUMNS, &message->set, error) &&
           read_columns(members[MEMBER_ADD], WRITE_MESSAGE_MOST_COLUMNS, &message->add, error) &&
           check_op(message, error) && check_values(message, error);
}

static int compare_names(const void *left_node, const void *right_node)
{
    struct text left = (*(const struct datum *const *)left_node)->name;
    struct text right = (*(const struct datum *const *)right_node)->name;
    size_t shared = MIN(left.size, right.size);
    int order = shared > 0 ? g_ascii_strncasecmp(left.data, right.data, shared) : 0;
    return order ? order : (left.size > right.size) - (left.size < right.size);
}

size_t write_message_key_texts(const struct write_message *message,
                               struct text texts[WRITE_MESSAGE_MOST_KEY_COLUMNS])
{
    const struct datum *values[WRITE_MESSAGE_MOST_KEY_COLUMNS];
    size_t count = 0;
    DATUM_FOR_EACH (value, message->key)
        values[count++] = value;
    qsort(values, count, sizeof values[0], compare_names);
    for (size_t i = 0; i < count; i++) {
        const struct datum *value = values[i]->kind == DATUM_OBJECT ? values[i] + 1 : values[i];
        texts[i] = value->kind == DATUM_TRUE    ? TEXT("1")
                   : value->kind == DATUM_FALSE ? TEXT("0")
                                                : value->text;
    }
    return count;
}

/* Letter case and trailing spaces are dropped because most collations ignore them, and one row's messages
 * must share a partition. Two rows may share one harmlessly. */
bool write_message_partition_key(struct json_parser *parser, struct text message,
                                 const char *default_database, GString *key, struct error *error)
{
    struct write_message parsed;
    if (!write_message_parse(parser, message, &parsed, error))
        return false;
    g_string_truncate(key, 0);
    if (!memchr(parsed.table.data, '.', parsed.table.size)) {
        if (!default_database || !*default_database)
            return error_set(error, "write the table as database.table, or configure a default database");
        g_string_append_printf(key, "%s.", default_database);
    }
    g_string_append_len(key, parsed.table.data, (gssize)parsed.table.size);

    struct text values[WRITE_MESSAGE_MOST_KEY_COLUMNS];
    size_t count = write_message_key_texts(&parsed, values);
    for (size_t i = 0; i < count; i++) {
        while (values[i].size > 0 && values[i].data[values[i].size - 1] == ' ')
            values[i].size--;
        g_string_append_len(g_string_append_c(key, ':'), values[i].data, (gssize)values[i].size);
    }
    g_string_ascii_down(key);
    return true;
}
