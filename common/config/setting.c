#include "common/config/setting.h"

#include <glib.h>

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
