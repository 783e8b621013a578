#include "worker/rules/keys.h"

#include "worker/rules/java_number.h"

static char *put_surrogate(char *out, gunichar surrogate)
{
    return out + g_unichar_to_utf8(surrogate, out);
}

bool key_encode_java_characters(struct text *text, struct arena *arena, struct error *error)
{
    char *start = arena_allocate(arena, text->size * 2);
    char *out = start;
    for (const char *at = text->data, *end = at + text->size; at < end; at = g_utf8_next_char(at)) {
        gunichar character = *at & 0x80 ? g_utf8_get_char_validated(at, end - at) : (gunichar)*at;
        if (character > 0x10FFFF)
            return error_set(error, "a Java string cannot hold binary data; add the filter hex or uuid");
        if (character == 0)
            out = mempcpy(out, "\xC0\x80", 2);
        else if (character < 0x80)
            *out++ = *at;
        else if (character <= 0xFFFF)
            out += g_unichar_to_utf8(character, out);
        else
            out = put_surrogate(put_surrogate(out, 0xD800 + ((character - 0x10000) >> 10)),
                                0xDC00 + (character & 0x3FF));
    }
    *text = (struct text){start, (size_t)(out - start)};
    return true;
}

bool key_encode(enum key_encoding encoding, struct text *key, struct arena *arena, struct error *error)
{
    if (encoding == KEY_ENCODING_PLAIN || java_number_is_serialized(*key))
        return true;
    if (!key_encode_java_characters(key, arena, error))
        return false;
    if (key->size > G_MAXUINT16)
        return error_set(error, "as a Java string the key has %zu bytes; the limit is %d", key->size,
                         G_MAXUINT16);
    const struct text header = JAVA_STRING_HEADER;
    const unsigned char length[] = {(unsigned char)(key->size >> 8), (unsigned char)key->size};
    size_t size = header.size + sizeof length + key->size;
    char *encoded = arena_allocate(arena, size);
    memcpy(mempcpy(mempcpy(encoded, header.data, header.size), length, sizeof length), key->data, key->size);
    *key = (struct text){encoded, size};
    return true;
}

bool effect_list_takes_step(struct effect_list *list, size_t step)
{
    if (effect_list_has_ended(list) || step < list->cursor.next_step)
        return false;
    if (step == list->cursor.next_step || effect_list_memory(list) < list->piece_end)
        return true;
    list->cursor.is_unfinished = true;
    list->cursor.next_step = step;
    return false;
}

bool effect_list_add(struct effect_list *list, const struct effect *effect, struct error *error)
{
    bool is_prefix = effect->kind == EFFECT_PREFIX; /* it passes over the write streams that it covers */
    if (effect->kind != EFFECT_LOOKUP &&
        !protected_keys_check(is_prefix ? NULL : list->protected_keys, effect->key, error))
        return false;
    bool is_sweep = effect->kind == EFFECT_SWEEP || (is_prefix && effect->rule == EFFECT_NO_RULE);
    if (is_sweep && ++list->cursor.sweeps > MESSAGE_MOST_SWEEPS) {
        list->is_full = true;
        return error_set(error, "the message asks for more than the limit of %d sweeps", MESSAGE_MOST_SWEEPS);
    }
    list->cursor.bytes += effect->key.size + effect->field.size;
    if (++list->cursor.count > MESSAGE_MOST_EFFECTS || list->cursor.bytes > MESSAGE_MOST_KEY_BYTES) {
        list->is_full = true;
        return error_set(error, "the message gives more than the limit of %d keys, or %d bytes of them",
                         MESSAGE_MOST_EFFECTS, MESSAGE_MOST_KEY_BYTES);
    }
    g_array_append_vals(list->effects, effect, 1);
    return true;
}
