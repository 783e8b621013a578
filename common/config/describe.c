#include "common/config/describe.h"

static const char *type_name(enum setting_type type)
{
    static const char *const names[] = {
        [SETTING_STRING] = "text",   [SETTING_SECRET] = "text",      [SETTING_BOOL] = "true or false",
        [SETTING_INTEGER] = "count", [SETTING_NUMBER] = "number",    [SETTING_DURATION] = "duration",
        [SETTING_SIZE] = "size",     [SETTING_STRING_LIST] = "list", [SETTING_STRING_MAP] = "map"};
    return names[type];
}

static void append_row(const struct setting *setting, GString *out)
{
    g_string_append_printf(out, "| `%s` | %s", setting->name,
                           setting->choices ? "" : type_name(setting->type));
    for (const char *const *choice = setting->choices; choice && *choice; choice++)
        g_string_append_printf(out, "%s`%s`", choice == setting->choices ? "" : ", ", *choice);
    if (setting->least)
        g_string_append_printf(out, ", from %s", setting->least);
    if (setting->most)
        g_string_append_printf(out, "%s up to %s", setting->least ? "" : ",", setting->most);
    g_string_append_printf(out, setting->fallback ? " | `%s`" : " | %s",
                           setting->fallback   ? setting->fallback
                           : setting->required ? "required"
                                               : "");
    g_autoptr(GString) help = g_string_new(setting->help);
    g_string_replace(help, "|", "\\|", 0);
    g_string_append_printf(out, " | %s |\n", help->str);
}

static void append_section(const struct setting_section *section, const char *path, GString *out)
{
    g_autofree struct setting *all = setting_section_flatten(section);
    size_t start = out->len;
    for (const struct setting *setting = all; setting->name; setting++) {
        if (!setting->section)
            append_row(setting, out);
    }
    if (out->len > start)
        g_string_insert(out, (gssize)start, "| Setting | Takes | Default | Meaning |\n|---|---|---|---|\n");
    for (const struct setting *setting = all; setting->name; setting++) {
        if (!setting->section)
            continue;
        g_autofree char *inner = g_strconcat(path, *path ? "." : "", setting->name,
                                             setting->type == SETTING_SECTION_LIST ? "[]" : "", NULL);
        g_string_append_printf(out, "\n%s `%s`\n\n%s\n\n", *path ? "###" : "##", inner, setting->help);
        append_section(setting->section, inner, out);
    }
}

void describe_as_markdown(const struct setting_section *section, GString *out)
{
    append_section(section, "", out);
}

/* Any scalar can be a string, as ${NAME} is, and any setting can be left empty. */
static cJSON *of_types(const char *types)
{
    cJSON *schema = cJSON_CreateObject();
    g_auto(GStrv) names = g_strsplit(types, " ", -1);
    cJSON_AddItemToObject(schema, "type",
                          cJSON_CreateStringArray((const char *const *)names, (int)g_strv_length(names)));
    return schema;
}

static cJSON *schema_of(const struct setting *setting)
{
    cJSON *schema;
    switch (setting->type) {
    case SETTING_SECTION:
    case SETTING_GROUP:
        schema = describe_as_schema(setting->section);
        for (size_t i = 0; setting->is_switch && i < 2; i++)
            cJSON_AddItemToArray(cJSON_GetObjectItem(schema, "type"),
                                 cJSON_CreateString(i ? "string" : "boolean"));
        return schema;
    case SETTING_SECTION_LIST:
        schema = of_types("array object null");
        cJSON_AddItemToObject(schema, "items", describe_as_schema(setting->section));
        return schema;
    case SETTING_STRING_LIST:
        schema = of_types("array string number null");
        cJSON_AddItemToObject(schema, "items", of_types("string number boolean"));
        return schema;
    case SETTING_STRING_MAP:
        schema = of_types("object null");
        cJSON_AddItemToObject(schema, "additionalProperties", of_types("string number boolean"));
        return schema;
    default:
        return of_types("string number boolean null");
    }
}

static void add_property(const struct setting *setting, cJSON *properties, cJSON *required)
{
    cJSON *schema = schema_of(setting);
    cJSON_AddStringToObject(schema, "description", setting->help);
    if (setting->fallback)
        cJSON_AddStringToObject(schema, "default", setting->fallback);
    if (setting->choices)
        cJSON_AddItemToObject(
            schema, "examples",
            cJSON_CreateStringArray(setting->choices, (int)g_strv_length((char **)setting->choices)));
    cJSON_AddItemToObject(properties, setting->name, schema);
    if (setting->required)
        cJSON_AddItemToArray(required, cJSON_CreateString(setting->name));
}

cJSON *describe_as_schema(const struct setting_section *section)
{
    cJSON *schema = of_types("object null");
    cJSON_AddFalseToObject(schema, "additionalProperties");
    cJSON *required = cJSON_AddArrayToObject(schema, "required");
    cJSON *properties = cJSON_AddObjectToObject(schema, "properties");
    g_autofree struct setting *all = setting_section_flatten(section);
    for (const struct setting *setting = all; setting->name; setting++)
        add_property(setting, properties, required);
    return schema;
}
