#include "common/sql/bytes.h"

#include <glib.h>

bool bytes_is_base64(struct text text)
{
    if (text.size % 4 != 0)
        return false;
    for (int padding = 0; padding < 2 && text.size > 0 && text.data[text.size - 1] == '='; padding++)
        text.size--;
    for (size_t i = 0; i < text.size; i++) {
        if (!g_ascii_isalnum(text.data[i]) && text.data[i] != '+' && text.data[i] != '/')
            return false;
    }
    return true;
}

struct text bytes_from_base64(struct text text, struct arena *arena)
{
    if (!bytes_is_base64(text)) /* GLib would pass over what doesn't belong */
        return (struct text){0};
    guchar *bytes = arena_allocate(arena, text.size / 4 * 3 + 3);
    int state = 0;
    unsigned saved = 0;
    return (struct text){(char *)bytes, g_base64_decode_step(text.data, text.size, bytes, &state, &saved)};
}

struct text bytes_from_hex(struct text text, struct arena *arena)
{
    char *out = arena_allocate(arena, text.size / 2 + 1);
    for (size_t i = 0; i < text.size; i += 2) {
        int high = g_ascii_xdigit_value(text.data[i]);
        int low = i + 1 < text.size ? g_ascii_xdigit_value(text.data[i + 1]) : -1;
        if (high < 0 || low < 0)
            return (struct text){0};
        out[i / 2] = (char)(high * 16 + low);
    }
    return (struct text){out, text.size / 2};
}

char *bytes_put_hex(char *out, struct text bytes)
{
    for (size_t i = 0; i < bytes.size; i++) {
        *out++ = "0123456789abcdef"[(unsigned char)bytes.data[i] >> 4];
        *out++ = "0123456789abcdef"[bytes.data[i] & 15];
    }
    return out;
}

struct text bytes_to_hex(struct text bytes, struct arena *arena)
{
    char *hex = arena_allocate(arena, bytes.size * 2);
    bytes_put_hex(hex, bytes);
    return (struct text){hex, bytes.size * 2};
}
