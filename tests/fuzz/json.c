/* Whatever the parser accepts, cJSON, which is the more lenient, must read with the same shape. */
#include "common/json/json.h"

#include <cJSON.h>
#include <glib.h>

static void check_same_shape(const struct datum *node, const cJSON *other)
{
    static const int types[] = {
        [DATUM_NULL] = cJSON_NULL,     [DATUM_FALSE] = cJSON_False,   [DATUM_TRUE] = cJSON_True,
        [DATUM_NUMBER] = cJSON_Number, [DATUM_STRING] = cJSON_String, [DATUM_ARRAY] = cJSON_Array,
        [DATUM_OBJECT] = cJSON_Object,
    };
    g_assert_cmpint(types[node->kind], ==, other->type);
    g_assert_cmpint(node->count, ==, cJSON_GetArraySize(other));
    /* cJSON's strings end at a NUL. */
    if (node->kind == DATUM_STRING)
        g_assert_true(text_is((struct text){node->text.data, strnlen(node->text.data, node->text.size)},
                              other->valuestring));
    const cJSON *other_child = other->child;
    DATUM_FOR_EACH (child, node) {
        if (node->kind == DATUM_OBJECT)
            g_assert_true(
                text_is((struct text){child->name.data, strnlen(child->name.data, child->name.size)},
                        other_child->string));
        check_same_shape(child, other_child);
        other_child = other_child->next;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct json_parser *parser;
    if (!parser)
        parser = json_parser_new();
    struct error error;
    const struct datum *root = json_parse(parser, (struct text){(const char *)data, size}, &error);
    /* cJSON reads at most 63 characters of a number. */
    for (size_t i = 0; root && i < root->span; i++) {
        if (root[i].kind == DATUM_NUMBER && root[i].text.size > 60)
            return 0;
    }
    if (!root)
        return 0;
    char *terminated = g_strndup((const char *)data, size);
    cJSON *other = cJSON_ParseWithOpts(terminated, NULL, true);
    g_assert_nonnull(other);
    check_same_shape(root, other);
    cJSON_Delete(other);
    g_free(terminated);
    return 0;
}
