#include "common/json/output.h"

#include <glib.h>
#include <stdio.h>

void json_add_string(cJSON *object, const char *name, const char *string)
{
    g_autofree char *valid = g_utf8_make_valid(string, -1);
    cJSON_AddStringToObject(object, name, valid);
}

void json_add_bytes(cJSON *object, const char *name, struct text bytes)
{
    bool is_text = g_utf8_validate_len(bytes.data, bytes.size, NULL);
    g_autofree char *full_name = g_strconcat(name, is_text ? "" : "_base64", NULL);
    g_autofree char *value =
        is_text ? g_strndup(bytes.data, bytes.size) : g_base64_encode((const guchar *)bytes.data, bytes.size);
    cJSON_AddStringToObject(object, full_name, value);
}

static void print_and_delete(char *printed, cJSON *json)
{
    puts(printed);
    cJSON_free(printed);
    cJSON_Delete(json);
}

void json_print(cJSON *json)
{
    print_and_delete(cJSON_Print(json), json);
}

void json_print_line(cJSON *json)
{
    print_and_delete(cJSON_PrintUnformatted(json), json);
}
