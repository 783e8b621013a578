#include "worker/rules/java_number.h"

/* The stream's magic, the class with its serialVersionUID, its one field, and its superclass. */
#define HEADER(name_size, name, version, field_type) \
    "\xAC\xED\x00\x05sr\x00" name_size name version "\x02\x00\x01" field_type "\x00\x05value" \
    "xr\x00\x10java.lang.Number\x86\xAC\x95\x1D\x0B\x94\xE0\x8B\x02\x00\x00xp"

static const char long_header[] = HEADER("\x0E", "java.lang.Long", "\x3B\x8B\xE4\x90\xCC\x8F\x23\xDF", "J");
static const char integer_header[] =
    HEADER("\x11", "java.lang.Integer", "\x12\xE2\xA0\xA4\xF7\x81\x87\x38", "I");

const struct java_number java_long = {"Long", {long_header, sizeof long_header - 1}, 8, INT64_MAX};
const struct java_number java_integer = {
    "Integer", {integer_header, sizeof integer_header - 1}, 4, INT32_MAX};

struct text java_number_serialize(const struct java_number *type, int64_t value, struct arena *arena)
{
    char *bytes = arena_allocate(arena, type->header.size + type->size);
    unsigned char *out = mempcpy(bytes, type->header.data, type->header.size);
    for (size_t i = type->size; i > 0; i--)
        *out++ = (unsigned char)((uint64_t)value >> 8 * (i - 1));
    return (struct text){bytes, type->header.size + type->size};
}

static bool is_of_type(struct text bytes, const struct java_number *type)
{
    return bytes.size == type->header.size + type->size && text_starts_with(bytes, type->header);
}

bool java_number_is_serialized(struct text bytes)
{
    return is_of_type(bytes, &java_long) || is_of_type(bytes, &java_integer);
}
