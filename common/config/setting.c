#include "common/config/setting.h"

#include <glib.h>
#include <xxhash.h>

static void collect(const struct setting_section *section, size_t base_offset, GArray *all)
{
    for (const struct setting *setting = section->settings; setting->name || setting->section; setting++) {
        struct setting moved = *setting;
        moved.offset += base_offset;
        if (setting->type == SETTING_INLINE)
            collect(setting->section, moved.offset, all);
        else
            g_array_append_val(all, moved);
    }
}

struct setting *setting_section_flatten(const struct setting_section *section)
{
    GArray *all = g_array_new(true, true, sizeof(struct setting));
    collect(section, 0, all);
    return (struct setting *)g_array_free(all, false);
}

static uint64_t hash_text(const char *text, uint64_t seed)
{
    return text ? XXH3_64bits_withSeed(text, strlen(text), seed) : 0;
}

static uint64_t hash_value(const struct setting *setting, const void *field)
{
    const struct string_list *list = field;
    const struct string_map *map = field;
    const struct section_list *sections = field;
    uint64_t sum = 0;
    switch (setting->type) {
    case SETTING_STRING:
        return hash_text(*(const char *const *)field, 0);
    case SETTING_BOOL:
        return *(const bool *)field;
    case SETTING_CHOICE:
        return (uint64_t) * (const int *)field;
    case SETTING_INTEGER:
    case SETTING_NUMBER:
    case SETTING_DURATION:
    case SETTING_SIZE:
        memcpy(&sum, field, sizeof sum);
        return sum;
    case SETTING_STRING_LIST:
        for (size_t i = 0; i < list->count; i++)
            sum += hash_text(list->items[i], 0);
        return sum;
    case SETTING_STRING_MAP:
        for (size_t i = 0; i < map->count; i++)
            sum += hash_text(map->values[i], hash_text(map->names[i], 0));
        return sum;
    case SETTING_SECTION:
        return *(void *const *)field ? setting_section_fingerprint(setting->section, *(void *const *)field)
                                     : 0;
    case SETTING_GROUP:
        return setting_section_fingerprint(setting->section, field);
    case SETTING_SECTION_LIST:
        for (size_t i = 0; i < sections->count; i++)
            sum += setting_section_fingerprint(setting->section,
                                               (const char *)sections->items + i * setting->section->size);
        return sum;
    default: /* a secret is left out */
        return 0;
    }
}

uint64_t setting_section_fingerprint(const struct setting_section *section, const void *object)
{
    g_autofree struct setting *all = setting_section_flatten(section);
    uint64_t sum = 0;
    for (const struct setting *setting = all; setting->name; setting++)
        sum += hash_text(setting->name, hash_value(setting, (const char *)object + setting->offset));
    /* Hashed again, or two rules could swap a value unnoticed. */
    return hash_text("section", sum);
}
