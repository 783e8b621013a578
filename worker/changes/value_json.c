#include "worker/changes/value_reading.h"

void value_append_json_string(GString *out, struct text text)
{
    static const char special[] = "\"\\\b\f\n\r\t";
    static const char escaped[] = "\"\\bfnrt";
    g_string_append_c(out, '"');
    size_t plain_start = 0;
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        g_string_append_len(out, text.data + plain_start, (gssize)(i - plain_start));
        plain_start = i + 1;
        const char *found = byte ? strchr(special, byte) : NULL;
        if (found)
            g_string_append_c(g_string_append_c(out, '\\'), escaped[found - special]);
        else
            g_string_append_printf(out, "\\u%04x", byte);
    }
    g_string_append_len(out, text.data + plain_start, (gssize)(text.size - plain_start));
    g_string_append_c(out, '"');
}

/* Producers keep MySQL's order of members, but not its spaces. */
static void append_as_mysql_prints(GString *out, const struct datum *node)
{
    if (node->kind == DATUM_STRING) {
        value_append_json_string(out, node->text);
        return;
    }
    if (node->kind != DATUM_OBJECT && node->kind != DATUM_ARRAY) {
        g_string_append_len(out, node->text.data, (gssize)node->text.size);
        return;
    }
    g_string_append_c(out, node->kind == DATUM_OBJECT ? '{' : '[');
    DATUM_FOR_EACH (child, node) {
        if (child != datum_first(node))
            g_string_append(out, ", ");
        if (node->kind == DATUM_OBJECT) {
            value_append_json_string(out, child->name);
            g_string_append(out, ": ");
        }
        append_as_mysql_prints(out, child);
    }
    g_string_append_c(out, node->kind == DATUM_OBJECT ? '}' : ']');
}

bool reading_as_json(const struct reading *reading)
{
    const struct datum *document = reading->node;
    if (document->kind == DATUM_STRING && reading->source->dialect != DIALECT_MAXWELL)
        document = json_parse(reading->source->json, document->text, reading->error);
    if (!document)
        return false;
    if (!reading->type->is_declared)
        reading_mark_likely(reading);
    g_autoptr(GString) text = g_string_new("");
    append_as_mysql_prints(text, document);
    return reading_give_copy(reading, (struct text){text->str, text->len});
}
