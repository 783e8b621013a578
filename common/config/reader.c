#include "common/config/reader.h"

#include <errno.h>
#include <glib.h>
#include <stdio.h>

#include "common/config/document.h"
#include "common/config/value.h"
#include "common/log.h"
#include "common/secret.h"

/* Aliases let a small file stand for a huge one, so the limit is on what is read. */
enum { MOST_VALUES = 2000000 };
enum { LARGEST_FILE = 16 * 1024 * 1024 };

struct reader {
    const char *name;
    yaml_document_t document;
    size_t values_read;
    struct arena *arena;
    struct error *error;
};

/* A node and its dotted name. The node is NULL when the setting was left out; `line` is then its parent's. */
struct setting_path {
    yaml_node_t *node;
    const char *path;
    size_t line;
};

static bool read_section(struct reader *reader, struct setting_path place,
                         const struct setting_section *section, char *object);

/* Adds the place to the error that is already set. */
static bool fail_at(struct reader *reader, struct setting_path place)
{
    if (!*reader->name)
        return *place.path && error_prefix(reader->error, "%s", place.path);
    return error_prefix(reader->error, "%s:%zu%s%s", reader->name, place.line, *place.path ? ": " : "",
                        place.path);
}

#define FAIL(reader, place, ...) \
    (error_write((reader)->error, __VA_ARGS__), fail_at(reader, place), error_failure())

static struct setting_path place_of(struct reader *reader, int index, const char *path)
{
    yaml_node_t *node = yaml_document_get_node(&reader->document, index);
    return (struct setting_path){node, path, node->start_mark.line + 1};
}

static const char *scalar_of(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

static bool is_empty(const yaml_node_t *node)
{
    return !node ||
           (scalar_of(node) && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
            g_strv_contains((const char *[]){"", "~", "null", "Null", "NULL", NULL}, scalar_of(node)));
}

static bool read_scalar(struct reader *reader, struct setting_path place, const struct setting *setting,
                        void *field)
{
    const char *raw = scalar_of(place.node);
    if (!raw)
        return FAIL(reader, place, "expected a single value; text that starts with { or [ needs quotes");
    if (strlen(raw) != place.node->data.scalar.length)
        return FAIL(reader, place, "a value cannot contain a NUL character");
    reader->values_read += 1 + place.node->data.scalar.length / 64;
    if (reader->values_read > MOST_VALUES)
        return FAIL(reader, place, "the file expands to more than %d values", MOST_VALUES);
    const char *text = value_expand(raw, reader->arena, reader->error);
    return (text && value_parse(setting, text, field, reader->arena, reader->error)) ||
           fail_at(reader, place);
}

static bool read_list(struct reader *reader, struct setting_path place, const struct setting *setting,
                      void *field)
{
    bool is_sequence = place.node->type == YAML_SEQUENCE_NODE;
    yaml_node_item_t *items = is_sequence ? place.node->data.sequence.items.start : NULL;
    size_t count = is_sequence ? (size_t)(place.node->data.sequence.items.top - items) : 1;
    size_t size = setting->section ? setting->section->size : sizeof(const char *);
    char *elements = arena_allocate_zeroed(reader->arena, count, size);
    if (setting->section)
        *(struct section_list *)field = (struct section_list){elements, count};
    else
        *(struct string_list *)field = (struct string_list){(const char **)elements, count};
    for (size_t i = 0; i < count; i++) {
        struct setting_path item = is_sequence ? place_of(reader, items[i], place.path) : place;
        if (!(setting->section ? read_section(reader, item, setting->section, elements + i * size)
                               : read_scalar(reader, item, setting, elements + i * size)))
            return false;
    }
    return true;
}

/* Checks that the node is a mapping whose names are plain and distinct. */
static bool check_mapping(struct reader *reader, struct setting_path place)
{
    if (place.node->type != YAML_MAPPING_NODE)
        return FAIL(reader, place, "expected settings, each written as \"name: value\"");
    g_autoptr(GHashTable) first_keys = g_hash_table_new(g_str_hash, g_str_equal);
    for (yaml_node_pair_t *pair = place.node->data.mapping.pairs.start;
         pair < place.node->data.mapping.pairs.top; pair++) {
        struct setting_path key = place_of(reader, pair->key, place.path);
        const char *name = scalar_of(key.node);
        const yaml_node_t *first = name ? g_hash_table_lookup(first_keys, name) : NULL;
        if (!name)
            return FAIL(reader, key, "expected a name; text that starts with { or [ needs quotes");
        if (strpbrk(name, ":=") && is_empty(place_of(reader, pair->value, "").node))
            /* Without its space, "password:hunter2" is read as a name, so the rest is not quoted. */
            return FAIL(reader, key, "write \"%.*s: value\", with a colon and a space",
                        (int)MIN(strcspn(name, ":="), 100), name);
        if (first)
            return FAIL(reader, key, "\"%s\" is repeated; it was set on line %zu", name,
                        first->start_mark.line + 1);
        g_hash_table_insert(first_keys, (char *)name, key.node);
    }
    return true;
}

static bool read_map(struct reader *reader, struct setting_path place, const struct setting *setting,
                     struct string_map *map)
{
    if (!check_mapping(reader, place))
        return false;
    yaml_node_pair_t *pairs = place.node->data.mapping.pairs.start;
    map->count = (size_t)(place.node->data.mapping.pairs.top - pairs);
    map->names = ARENA_NEW(reader->arena, const char *, map->count);
    map->values = ARENA_NEW(reader->arena, const char *, map->count);
    const struct setting any_string = {.type = SETTING_STRING};
    for (size_t i = 0; i < map->count; i++) {
        if (!read_scalar(reader, place_of(reader, pairs[i].key, place.path), setting, &map->names[i]) ||
            !read_scalar(reader, place_of(reader, pairs[i].value, place.path), &any_string, &map->values[i]))
            return false;
    }
    return true;
}

static bool use_default(struct reader *reader, struct setting_path place, const struct setting *setting,
                        void *field)
{
    if (setting->required)
        return FAIL(reader, place, "this setting is required");
    if (setting->fallback)
        return value_parse(setting, setting->fallback, field, reader->arena, reader->error) ||
               fail_at(reader, place);
    if (setting->type == SETTING_INTEGER || setting->type == SETTING_DURATION ||
        setting->type == SETTING_SIZE)
        *(int64_t *)field = SETTING_UNSET;
    else if (setting->type == SETTING_CHOICE)
        *(int *)field = SETTING_UNSET;
    return true;
}

static bool read_setting(struct reader *reader, struct setting_path place, const struct setting *setting,
                         void *field)
{
    if (setting->type == SETTING_GROUP)
        return read_section(reader, place, setting->section, field);
    if (is_empty(place.node))
        return use_default(reader, place, setting, field);
    switch (setting->type) {
    case SETTING_SECTION:
        if (setting->is_switch && scalar_of(place.node)) {
            bool is_on = false;
            bool is_read = read_scalar(reader, place, &(struct setting){.type = SETTING_BOOL}, &is_on);
            if (!is_read || !is_on)
                return is_read;
            place.node = NULL;
        }
        *(void **)field = arena_allocate_zeroed(reader->arena, 1, setting->section->size);
        return read_section(reader, place, setting->section, *(void **)field);
    case SETTING_STRING_LIST:
    case SETTING_SECTION_LIST:
        return read_list(reader, place, setting, field);
    case SETTING_STRING_MAP:
        return read_map(reader, place, setting, field);
    default:
        return read_scalar(reader, place, setting, field);
    }
}

static struct setting_path member_of(struct reader *reader, struct setting_path parent, const char *name)
{
    struct setting_path member = {
        NULL, *parent.path ? arena_format(reader->arena, "%s.%s", parent.path, name) : name, parent.line};
    if (is_empty(parent.node))
        return member;
    for (yaml_node_pair_t *pair = parent.node->data.mapping.pairs.start;
         pair < parent.node->data.mapping.pairs.top; pair++) {
        if (g_strcmp0(scalar_of(place_of(reader, pair->key, "").node), name) == 0)
            return place_of(reader, pair->value, member.path);
    }
    return member;
}

static bool read_members(struct reader *reader, struct setting_path place,
                         const struct setting_section *section, char *object)
{
    for (const struct setting *setting = section->settings; setting->name || setting->section; setting++) {
        char *field = object + setting->offset;
        if (!(setting->type == SETTING_INLINE
                  ? read_members(reader, place, setting->section, field)
                  : read_setting(reader, member_of(reader, place, setting->name), setting, field)))
            return false;
    }
    return !section->finish || section->finish(object, reader->arena, reader->error) ||
           fail_at(reader, place);
}

static bool check_names(struct reader *reader, struct setting_path place,
                        const struct setting_section *section)
{
    g_autoptr(GPtrArray) collected = g_ptr_array_new();
    g_autofree struct setting *all = setting_section_flatten(section);
    for (const struct setting *setting = all; setting->name; setting++)
        g_ptr_array_add(collected, (char *)setting->name);
    g_ptr_array_add(collected, NULL);
    const char *const *names = (const char *const *)collected->pdata;
    for (yaml_node_pair_t *pair = place.node->data.mapping.pairs.start;
         pair < place.node->data.mapping.pairs.top; pair++) {
        struct setting_path key = place_of(reader, pair->key, place.path);
        const char *name = scalar_of(key.node);
        if (g_strv_contains(names, name))
            continue;
        g_autofree char *word = g_strndup(name, MIN(strcspn(name, ":="), 100));
        FAIL(reader, key, "unknown setting \"%s\"", word);
        value_suggest(reader->error, word, names, "the settings here are");
        return false;
    }
    return true;
}

static bool read_section(struct reader *reader, struct setting_path place,
                         const struct setting_section *section, char *object)
{
    if (!is_empty(place.node) && !(check_mapping(reader, place) && check_names(reader, place, section)))
        return false;
    return read_members(reader, place, section, object);
}

bool config_read(const char *name, struct text yaml, const struct setting_section *section, void *object,
                 struct arena *arena, struct error *error)
{
    struct reader reader = {.name = name, .arena = arena, .error = error};
    if (!document_load(name, yaml, &reader.document, error))
        return false;
    struct setting_path top = {yaml_document_get_root_node(&reader.document), "", 1};
    bool valid = read_section(&reader, top, section, object);
    yaml_document_delete(&reader.document);
    return valid;
}

/* Not g_file_get_contents, which has no limit. Free the content with g_free. */
static bool read_whole_file(const char *path, struct text *content, struct error *error)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return error_set(error, "cannot read %s: %s", path, g_strerror(errno));
    char *bytes = g_malloc(LARGEST_FILE + 1);
    *content = (struct text){bytes, fread(bytes, 1, LARGEST_FILE + 1, file)};
    int failure = ferror(file) ? errno : 0;
    fclose(file);
    if (!failure && content->size <= LARGEST_FILE)
        return true;
    g_free(bytes);
    return error_set(error, "cannot read %s: %s", path,
                     failure ? g_strerror(failure) : "it is larger than 16MB");
}

bool config_read_file(const char *path, const struct setting_section *section, void *object,
                      struct arena *arena, struct error *error)
{
    struct text content;
    if (!read_whole_file(path, &content, error))
        return false;
    bool valid = config_read(path, content, section, object, arena, error);
    if (!valid)
        document_point_out_odd_space(content, error);
    g_free((char *)content.data);
    return valid;
}

const char *config_read_secret(const char *path, struct arena *arena, struct error *error)
{
    struct text content;
    if (!read_whole_file(path, &content, error))
        return NULL;
    size_t start = text_starts_with(content, TEXT("\xEF\xBB\xBF")) ? 3 : 0;
    size_t end = content.size;
    while (end > start && (content.data[end - 1] == '\n' || content.data[end - 1] == '\r'))
        end--;
    const char *secret = arena_copy(arena, (struct text){content.data + start, end - start}).data;
    g_free((char *)content.data);
    if (strlen(secret) != end - start || strpbrk(secret, "\r\n")) {
        error_write(error, "%s must hold the password alone, on one line, saved as UTF-8", path);
        return NULL;
    }
    secret_register(secret);
    return secret;
}

char *config_current_password(const char *file, const char *loaded)
{
    /* A pipe gives its content only once, and a file may be removed once the program has started. */
    if (!file || !g_file_test(file, G_FILE_TEST_IS_REGULAR))
        return g_strdup(loaded);
    AUTO_ARENA(arena);
    struct error error;
    const char *fresh = config_read_secret(file, &arena, &error);
    if (!fresh)
        log_warning("logging in with the password that was read at the start: %s", error.message);
    return g_strdup(fresh ? fresh : loaded);
}
