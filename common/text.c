#include "common/text.h"

#include <glib.h>
#include <xxhash.h>

unsigned text_key_hash(const void *text)
{
    const struct text *key = text;
    return (unsigned)XXH3_64bits(key->data, key->size);
}

int text_key_equal(const void *left, const void *right)
{
    return text_equal(*(const struct text *)left, *(const struct text *)right);
}

struct text text_trim(struct text input)
{
    if (input.size >= 3 && memcmp(input.data, "\xEF\xBB\xBF", 3) == 0)
        input = (struct text){input.data + 3, input.size - 3};
    while (input.size > 0 && g_ascii_isspace(input.data[0]))
        input = (struct text){input.data + 1, input.size - 1};
    while (input.size > 0 && g_ascii_isspace(input.data[input.size - 1]))
        input.size--;
    return input;
}
