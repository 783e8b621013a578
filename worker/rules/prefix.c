#include "worker/rules/prefix.h"

#include "common/redis/scan.h"

enum { JAVA_LENGTH_BYTES = 2 };

struct key_name key_name_of(struct text encoded)
{
    size_t header = JAVA_STRING_HEADER.size + JAVA_LENGTH_BYTES;
    if (encoded.size < header || !text_starts_with(encoded, JAVA_STRING_HEADER))
        return (struct key_name){false, encoded};
    return (struct key_name){true, {encoded.data + header, encoded.size - header}};
}

int key_name_compare(struct key_name left, struct key_name right)
{
    if (left.is_java != right.is_java)
        return left.is_java ? 1 : -1;
    size_t size = MIN(left.text.size, right.text.size);
    int order = size > 0 ? memcmp(left.text.data, right.text.data, size) : 0;
    return order != 0 ? order : (left.text.size > size) - (right.text.size > size);
}

bool key_name_starts_with(struct key_name name, struct key_name start)
{
    return name.is_java == start.is_java && text_starts_with(name.text, start.text);
}

struct key_name key_name_shared_start(struct key_name left, struct key_name right)
{
    if (left.is_java != right.is_java)
        return (struct key_name){false, TEXT("")};
    while (!text_starts_with(right.text, left.text))
        left.text.size--;
    return left;
}

bool key_name_is_tag(struct key_name name)
{
    return !name.is_java && text_starts_with(name.text, TEXT(TAG_KEY_PREFIX));
}

bool prefix_covers(struct key_name prefix, struct key_name key)
{
    return key_name_starts_with(key, prefix) && key_name_is_tag(key) == key_name_is_tag(prefix);
}

struct text prefix_pattern(struct key_name prefix, struct arena *arena)
{
    struct text pattern = redis_scan_pattern(prefix.text, arena);
    if (!prefix.is_java)
        return pattern;
    const struct text header = JAVA_STRING_HEADER;
    size_t size = header.size + JAVA_LENGTH_BYTES + pattern.size;
    char *whole = arena_allocate(arena, size);
    memcpy(mempcpy(mempcpy(whole, header.data, header.size), "??", JAVA_LENGTH_BYTES), pattern.data,
           pattern.size);
    return (struct text){whole, size};
}

bool prefix_encode(enum key_encoding encoding, struct text *prefix, struct arena *arena, struct error *error)
{
    return key_name_is_tag((struct key_name){false, *prefix}) || key_encode(encoding, prefix, arena, error);
}
