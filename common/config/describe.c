#include "common/config/describe.h"

struct markdown {
    GString *out;
    const char *path;
};

static const char *type_name(enum setting_type type)
{
    static const char *const names[] = {
        [SETTING_STRING] = "text",   [SETTING_SECRET] = "text",      [SETTING_BOOL] = "true or false",
        [SETTING_INTEGER] = "count", [SETTING_NUMBER] = "number",    [SETTING_DURATION] = "duration",
        [SETTING_SIZE] = "size",     [SETTING_STRING_LIST] = "list", [SETTING_STRING_MAP] = "map"};
    return names[type];
}

static void append_row(const struct setting *setting, size_t offset, void *context)
{
    (void)offset;
    GString *out = ((struct markdown *)context)->out;
    if (setting->section)
        return;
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

static void append_section(const struct setting_section *section, struct markdown *page);

static void append_inner_section(const struct setting *setting, size_t offset, void *context)
{
    (void)offset;
    struct markdown *page = context;
    if (!setting->section)
        return;
    char *path = g_strconcat(page->path, *page->path ? "." : "", setting->name,
                             setting->type == SETTING_SECTION_LIST ? "[]" : "", NULL);
    g_string_append_printf(page->out, "\n%s `%s`\n\n%s\n\n", *page->path ? "###" : "##", path, setting->help);
    append_section(setting->section, &(struct markdown){page->out, path});
    g_free(path);
}

static void append_section(const struct setting_section *section, struct markdown *page)
{
    size_t start = page->out->len;
    setting_section_walk(section, 0, append_row, page);
    if (page->out->len > start)
        g_string_insert(page->out, (gssize)start,
                        "| Setting | Takes | Default | Meaning |\n|---|---|---|---|\n");
    setting_section_walk(section, 0, append_inner_section, page);
}

void describe_as_markdown(const struct setting_section *section, GString *out)
{
    append_section(section, &(struct markdown){out, ""});
}

/* Any scalar can be a string, as ${NAME} is, and any setting can be left empty. */
static cJSON *of_types(const char *types)
{
    cJSON *schema = cJSON_CreateObject();
    char **names = g_strsplit(types, " ", -1);
    cJSON_AddItemToObject(schema, "type",
                          cJSON_CreateStringArray((const char *const *)names, (int)g_strv_length(names)));
    g_strfreev(names);
    return schema;
}

static cJSON *schema_of(const struct setting *setting)
{
    cJSON *schema;
    switch (setting->type) {
    case SETTING_SECTION:
    case SETTING_GROUP:
        return describe_as_schema(setting->section);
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

static void add_property(const struct setting *setting, size_t offset, void *section_schema)
{
    (void)offset;
    cJSON *schema = schema_of(setting);
    cJSON_AddStringToObject(schema, "description", setting->help);
    if (setting->fallback)
        cJSON_AddStringToObject(schema, "default", setting->fallback);
    if (setting->choices)
        cJSON_AddItemToObject(
            schema, "examples",
            cJSON_CreateStringArray(setting->choices, (int)g_strv_length((char **)setting->choices)));
    cJSON_AddItemToObject(cJSON_GetObjectItem(section_schema, "properties"), setting->name, schema);
    if (setting->required)
        cJSON_AddItemToArray(cJSON_GetObjectItem(section_schema, "required"),
                             cJSON_CreateString(setting->name));
}

cJSON *describe_as_schema(const struct setting_section *section)
{
    cJSON *schema = of_types("object null");
    cJSON_AddFalseToObject(schema, "additionalProperties");
    cJSON_AddArrayToObject(schema, "required");
    cJSON_AddObjectToObject(schema, "properties");
    setting_section_walk(section, 0, add_property, schema);
    return schema;
}
