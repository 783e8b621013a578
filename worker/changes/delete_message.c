#include "worker/changes/delete_message.h"

#include <math.h>

#include "worker/changes/producers.h"

struct message_walk {
    const struct delete_visitor *visitor;
    int64_t delay_ms;
    bool is_faulty;
    struct error *first_fault;
    struct error later_fault;
};

/* Where to write a fault, so that the first is kept. */
static struct error *fault(struct message_walk *walk)
{
    struct error *error = walk->is_faulty ? &walk->later_fault : walk->first_fault;
    walk->is_faulty = true;
    return error;
}

static void visit(struct message_walk *walk, enum delete_item item, struct text name)
{
    struct error *error = walk->is_faulty ? &walk->later_fault : walk->first_fault;
    if (!walk->visitor->visit(walk->visitor->context, item, name, walk->delay_ms, error))
        walk->is_faulty = true;
}

static void visit_string(struct message_walk *walk, enum delete_item item, const struct datum *node)
{
    static const char *const nouns[] = {"a key", "a tag", "a prefix"};
    if (node->kind != DATUM_STRING)
        error_write(fault(walk), "%s must be a string, not %s", nouns[item], json_kind_name(node->kind));
    else if (node->text.size == 0)
        error_write(fault(walk), "%s is empty", nouns[item]);
    else
        visit(walk, item, node->text);
}

static void visit_list(struct message_walk *walk, enum delete_item item, const struct datum *list)
{
    if (list->kind != DATUM_ARRAY) {
        error_write(fault(walk), "\"%.*s\" must be an array, not %s", TEXT_FORMAT(list->name),
                    json_kind_name(list->kind));
        return;
    }
    DATUM_FOR_EACH (element, list) {
        visit_string(walk, item, element);
    }
}

static void read_delay(struct message_walk *walk, const struct datum *node)
{
    if (!node || node->kind == DATUM_NULL)
        return;
    /* JSON Schema counts 500.0 as an integer. What follows a node's text is never part of a number. */
    double delay = node->kind == DATUM_NUMBER ? g_ascii_strtod(node->text.data, NULL) : -1;
    if (delay >= 0 && delay <= (double)walk->visitor->longest_delay_ms && delay == floor(delay))
        walk->delay_ms = (int64_t)delay;
    else
        error_write(fault(walk), "second_delete_after_ms must be a whole number from 0 to %" G_GINT64_FORMAT,
                    walk->visitor->longest_delay_ms);
}

static bool find_item(struct text name, enum delete_item *item)
{
    *item = text_is(name, "tags")       ? DELETE_ITEM_TAG
            : text_is(name, "prefixes") ? DELETE_ITEM_PREFIX
                                        : DELETE_ITEM_KEY;
    return *item != DELETE_ITEM_KEY || text_is(name, "keys") || text_is(name, "key");
}

/* A null member counts as absent, since many serializers write the fields that are unset. */
static void visit_object(struct message_walk *walk, const struct datum *object)
{
    read_delay(walk, datum_member(object, "second_delete_after_ms"));
    bool names_something = false;
    DATUM_FOR_EACH (member, object) {
        enum delete_item item;
        if (!find_item(member->name, &item)) {
            if (!text_is(member->name, "second_delete_after_ms"))
                error_write(
                    fault(walk),
                    "unknown member \"%.*s\"; a delete-cache message has key, keys, tags, prefixes and "
                    "second_delete_after_ms",
                    (int)MIN(member->name.size, 60), member->name.data);
        } else if (member->kind != DATUM_NULL) {
            names_something = true;
            (text_is(member->name, "key") ? visit_string : visit_list)(walk, item, member);
        }
    }
    if (!names_something)
        error_write(fault(walk), "the message has no key, keys, tags or prefixes");
}

/* Tells a key such as {user1}:cart from JSON, also from damaged JSON, which must not pass for a key. */
static bool is_meant_as_json(struct text text)
{
    char opening = text.data[0];
    if (opening != '{' && opening != '[')
        return opening == '"';
    for (size_t i = 1; i < text.size; i++) {
        if (text.data[i] == (opening == '{' ? '}' : ']'))
            return i == 1 || (opening == '[' && i + 1 == text.size);
        if (g_ascii_isspace(text.data[i]) || strchr("\"'{[,", text.data[i]))
            return true;
    }
    return true;
}

static bool check_plain_key(struct text message, struct text key, struct error *error)
{
    bool has_control = false;
    for (size_t i = 0; i < key.size; i++)
        has_control |= g_ascii_iscntrl(key.data[i]);
    if (!has_control && g_utf8_validate_len(key.data, key.size, NULL))
        return true;
    return foreign_encoding_refuse(message, "JSON, nor one key on one line of UTF-8 text", error);
}

bool delete_message_read(struct change_parser *parser, struct text message,
                         const struct delete_visitor *visitor, struct error *error)
{
    struct text text = text_trim(message);
    if (text.size == 0)
        return true;
    if (!is_meant_as_json(text))
        return check_plain_key(message, text, error) &&
               visitor->visit(visitor->context, DELETE_ITEM_KEY, text, -1, error);
    const struct datum *root = json_parse(parser->message_json, text, error);
    if (!root)
        return false;
    struct message_walk walk;
    walk.visitor = visitor;
    walk.delay_ms = -1;
    walk.is_faulty = false;
    walk.first_fault = error;
    if (root->kind == DATUM_OBJECT)
        visit_object(&walk, root);
    else
        (root->kind == DATUM_ARRAY ? visit_list : visit_string)(&walk, DELETE_ITEM_KEY, root);
    return !walk.is_faulty;
}

bool delete_message_recognise(struct change_parser *parser, struct text message)
{
    struct error unread;
    const struct datum *root = json_parse(parser->message_json, text_trim(message), &unread);
    if (!datum_is(root, DATUM_OBJECT))
        return datum_is(root, DATUM_ARRAY) || datum_is(root, DATUM_STRING);
    DATUM_FOR_EACH (member, root) {
        enum delete_item item;
        if (find_item(member->name, &item))
            return true;
    }
    return false;
}
