#include "common/write/message.h"

#include "common/sql/decimal.h"

/* The changes come first, in the order of enum write_change. */
enum member {
    MEMBER_OP = WRITE_CHANGE_COUNT,
    MEMBER_TABLE,
    MEMBER_KEY,
    MEMBER_ID,
    MEMBER_WRITES,
    MEMBER_RECEIPT,
    MEMBER_COUNT
};

static const struct text member_names[] = {{"set", 3},    {"add", 3},    {"max", 3}, {"min", 3},
                                           {"op", 2},     {"table", 5},  {"key", 3}, {"id", 2},
                                           {"writes", 6}, {"receipt", 7}};

const char *write_change_name(enum write_change change)
{
    return member_names[change].data;
}

static enum member find_member(struct text name)
{
    enum member member = 0;
    while (member < MEMBER_COUNT &&
           (name.size != member_names[member].size || name.data[0] != member_names[member].data[0] ||
            !text_equal(name, member_names[member])))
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
            return error_set(
                error,
                "unknown member \"%.*s\"; a write has op, table, key, set, add, max, min, id and receipt, "
                "and a group has writes, id and receipt",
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

/* Sixteen zeros start the rows that the instances leave each other in cachewarden_ids. */
static bool read_receipt(const struct datum *node, struct text *receipt, struct error *error)
{
    if (!node)
        return true;
    *receipt = datum_string(node);
    bool is_valid = receipt->size == WRITE_MESSAGE_RECEIPT_DIGITS &&
                    !text_starts_with(*receipt, TEXT("0000000000000000"));
    for (size_t i = 0; is_valid && i < receipt->size; i++)
        is_valid = g_ascii_isxdigit(receipt->data[i]);
    return is_valid || error_set(error, "\"receipt\" must be a string of %d random hex digits",
                                 WRITE_MESSAGE_RECEIPT_DIGITS);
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

static bool check_values(const struct write_item *item, struct error *error)
{
    DATUM_FOR_EACH (value, item->key) {
        bool is_container = value->kind == DATUM_OBJECT || value->kind == DATUM_ARRAY;
        if (value->kind == DATUM_NULL || (is_container && !write_message_binary_member(value)))
            return error_set(error, "key column %.*s cannot be %s", TEXT_EXCERPT(value->name),
                             json_kind_name(value->kind));
    }
    DATUM_FOR_EACH (value, item->changes[WRITE_ADD]) {
        struct decimal number;
        if (value->kind != DATUM_NUMBER && !decimal_parse(datum_string(value), &number))
            return error_set(error, "\"add\" needs a number for %.*s, not %.*s", TEXT_EXCERPT(value->name),
                             TEXT_EXCERPT(value->text));
    }
    for (enum write_change change = WRITE_MAX; change <= WRITE_MIN; change++) {
        DATUM_FOR_EACH (value, item->changes[change]) {
            if (value->kind != DATUM_NUMBER && value->kind != DATUM_STRING)
                return error_set(error, "\"%s\" needs a number or a time for %.*s, not %s",
                                 write_change_name(change), TEXT_EXCERPT(value->name),
                                 json_kind_name(value->kind));
        }
    }
    return true;
}

static bool check_op(const struct write_item *item, struct error *error)
{
    const struct datum *set = item->changes[WRITE_SET];
    if (item->op != WRITE_INSERT && !item->key)
        return error_set(error, "\"key\" is missing; only an insert may leave it out");
    for (enum write_change change = WRITE_ADD; change < WRITE_CHANGE_COUNT; change++) {
        if (item->changes[change] && (item->op == WRITE_INSERT || item->op == WRITE_DELETE))
            return error_set(error, "\"%s\" is only for an upsert or an update", write_change_name(change));
    }
    if (item->op == WRITE_UPDATE && write_item_count_values(item) == item->key->count)
        return error_set(error, "an update needs \"set\", \"add\", \"max\" or \"min\"");
    if (item->op == WRITE_INSERT && !set && !item->key)
        return error_set(error, "an insert needs \"set\"");
    if (item->op == WRITE_DELETE && set && set->count > 1)
        return error_set(error, "a delete may \"set\" only the table's version_column");
    return true;
}

size_t write_item_count_values(const struct write_item *item)
{
    size_t count = item->key ? item->key->count : 0;
    for (enum write_change change = 0; change < WRITE_CHANGE_COUNT; change++)
        count += item->changes[change] ? item->changes[change]->count : 0;
    return count;
}

static bool read_item(const struct datum *members[], struct write_item *item, struct error *error)
{
    item->table = datum_string(members[MEMBER_TABLE]);
    if (!is_table_name(item->table))
        return error_set(error, "\"table\" must be a name such as shop.stock, or stock");
    bool is_read = read_op(members[MEMBER_OP], &item->op, error) &&
                   read_columns(members[MEMBER_KEY], WRITE_MESSAGE_MOST_KEY_COLUMNS, &item->key, error);
    for (enum write_change change = 0; is_read && change < WRITE_CHANGE_COUNT; change++)
        is_read = read_columns(members[change], WRITE_MESSAGE_MOST_COLUMNS, &item->changes[change], error);
    return is_read && check_op(item, error) && check_values(item, error);
}

static bool read_item_of_group(const struct datum *node, struct write_item *item, struct error *error)
{
    const struct datum *members[MEMBER_COUNT] = {0};
    if (!collect_members(node, members, error))
        return false;
    if (members[MEMBER_WRITES])
        return error_set(error, "a group cannot hold another group");
    if (members[MEMBER_RECEIPT])
        return error_set(error, "a group has one \"receipt\", which goes beside \"writes\"");
    return read_item(members, item, error) &&
           (!members[MEMBER_ID] || error_set(error, "a group has one \"id\", which goes beside \"writes\""));
}

static bool read_group(const struct datum *members[], struct write_message *message, struct arena *arena,
                       struct error *error)
{
    const struct datum *writes = members[MEMBER_WRITES];
    for (enum member member = 0; member < MEMBER_ID; member++) {
        if (members[member])
            return error_set(error, "\"%s\" cannot be used together with \"writes\"; give it in each write",
                             member_names[member].data);
    }
    if (writes->kind != DATUM_ARRAY || writes->count == 0 || writes->count > WRITE_MESSAGE_MOST_WRITES)
        return error_set(error, "\"writes\" must be an array of 1 to %d writes", WRITE_MESSAGE_MOST_WRITES);
    message->items = ARENA_NEW(arena, struct write_item, writes->count);
    size_t values = 0;
    DATUM_FOR_EACH (node, writes) {
        struct write_item *item = &message->items[message->count];
        if (!read_item_of_group(node, item, error)) {
            message->table = item->table;
            return write_message_blame(error, message->count, writes->count, item->table);
        }
        values += write_item_count_values(item);
        message->count++;
    }
    message->table = message->items->table;
    return values <= WRITE_MESSAGE_MOST_VALUES ||
           error_set(error, "the group has more than %d values", WRITE_MESSAGE_MOST_VALUES);
}

bool write_message_parse(struct json_parser *parser, struct text bytes, struct write_message *message,
                         struct arena *arena, struct error *error)
{
    *message = (struct write_message){0};
    if (bytes.size > WRITE_MESSAGE_MOST_BYTES)
        return error_set(error, "the message is larger than the limit of %d bytes", WRITE_MESSAGE_MOST_BYTES);
    if (bytes.size == 0)
        return error_set(error, "the message is empty");
    const struct datum *root = json_parse(parser, text_trim(bytes), error), *members[MEMBER_COUNT] = {0};
    if (!root || !collect_members(root, members, error) ||
        !read_receipt(members[MEMBER_RECEIPT], &message->receipt, error))
        return false;
    message->root = root;
    if (members[MEMBER_WRITES])
        return read_group(members, message, arena, error) && read_id(members[MEMBER_ID], &message->id, error);
    message->table = datum_string(members[MEMBER_TABLE]);
    message->items = ARENA_NEW(arena, struct write_item, 1);
    message->count = 1;
    return read_item(members, message->items, error) && read_id(members[MEMBER_ID], &message->id, error);
}

bool write_message_blame(struct error *error, size_t index, size_t count, struct text table)
{
    if (count > 1)
        error_prefix(error, "write %zu of %zu%s%.*s", index + 1, count, table.size > 0 ? ", to " : "",
                     (int)MIN(table.size, 200), table.size > 0 ? table.data : "");
    return false;
}

static int compare_names(const void *left_node, const void *right_node)
{
    struct text left = (*(const struct datum *const *)left_node)->name;
    struct text right = (*(const struct datum *const *)right_node)->name;
    size_t shared = MIN(left.size, right.size);
    int order = shared > 0 ? g_ascii_strncasecmp(left.data, right.data, shared) : 0;
    return order ? order : (left.size > right.size) - (left.size < right.size);
}

size_t write_item_key_texts(const struct write_item *item, struct text texts[WRITE_MESSAGE_MOST_KEY_COLUMNS])
{
    const struct datum *values[WRITE_MESSAGE_MOST_KEY_COLUMNS];
    size_t count = 0;
    DATUM_FOR_EACH (value, item->key)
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
bool write_message_key(const struct write_message *message, const char *default_database, GString *key,
                       struct error *error)
{
    g_string_truncate(key, 0);
    if (!memchr(message->table.data, '.', message->table.size)) {
        if (!default_database || !*default_database)
            return error_set(error, "write the table as database.table, or configure a default database");
        g_string_append_printf(key, "%s.", default_database);
    }
    g_string_append_len(key, message->table.data, (gssize)message->table.size);

    struct text values[WRITE_MESSAGE_MOST_KEY_COLUMNS];
    size_t count = write_item_key_texts(message->items, values);
    for (size_t i = 0; i < count; i++) {
        while (values[i].size > 0 && values[i].data[values[i].size - 1] == ' ')
            values[i].size--;
        g_string_append_len(g_string_append_c(key, ':'), values[i].data, (gssize)values[i].size);
    }
    g_string_ascii_down(key);
    return true;
}
