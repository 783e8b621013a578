#include "worker/audit/audit.h"

#include <glib.h>

/* 10.50 and 10.5, or 3.0 and 3, are one number. */
static struct text trim_fraction(struct text number)
{
    if (!memchr(number.data, '.', number.size) || memchr(number.data, 'e', number.size) ||
        memchr(number.data, 'E', number.size))
        return number;
    while (number.data[number.size - 1] == '0')
        number.size--;
    number.size -= number.data[number.size - 1] == '.';
    return number;
}

static bool nodes_are_same(const struct datum *left, const struct datum *right);

static bool objects_are_same(const struct datum *left, const struct datum *right)
{
    g_autoptr(GHashTable) members = g_hash_table_new(text_key_hash, text_key_equal);
    DATUM_FOR_EACH (member, right) {
        g_hash_table_insert(members, (void *)&member->name, (void *)member);
    }
    DATUM_FOR_EACH (member, left) {
        const struct datum *other = g_hash_table_lookup(members, &member->name);
        if (!other || !nodes_are_same(member, other))
            return false;
        g_hash_table_remove(members, &member->name);
    }
    return true;
}

static bool nodes_are_same(const struct datum *left, const struct datum *right)
{
    if (left->kind != right->kind || left->count != right->count)
        return false;
    if (left->kind == DATUM_OBJECT)
        return objects_are_same(left, right);
    if (left->kind == DATUM_NUMBER)
        return text_equal(trim_fraction(left->text), trim_fraction(right->text));
    if (left->kind == DATUM_STRING)
        return text_equal(left->text, right->text);
    const struct datum *other = datum_first(right);
    DATUM_FOR_EACH (element, left) {
        if (!nodes_are_same(element, other))
            return false;
        other += other->span;
    }
    return true;
}

bool values_are_same(struct json_parser *const parsers[2], struct text left, struct text right)
{
    if (text_equal(left, right))
        return true;
    struct error error;
    const struct datum *left_root = json_parse(parsers[0], left, &error);
    const struct datum *right_root = left_root ? json_parse(parsers[1], right, &error) : NULL;
    return right_root && nodes_are_same(left_root, right_root);
}
