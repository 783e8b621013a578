#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* Borrowed bytes. They may contain NUL and need not end in one. */
struct text {
    const char *data;
    size_t size;
};

#define TEXT(literal) ((struct text){"" literal, sizeof(literal) - 1})
/* The two arguments of a "%.*s" conversion. */
#define TEXT_FORMAT(text) (int)(text).size, (text).data

static inline struct text text_from(const char *string)
{
    return (struct text){string, strlen(string)};
}

static inline bool text_starts_with(struct text text, struct text prefix)
{
    return text.size >= prefix.size && (prefix.size == 0 || memcmp(text.data, prefix.data, prefix.size) == 0);
}

static inline bool text_equal(struct text left, struct text right)
{
    return left.size == right.size && text_starts_with(left, right);
}

static inline bool text_is(struct text text, const char *string)
{
    return text_equal(text, text_from(string));
}

/* `input` without a UTF-8 byte order mark and without white space at either end. */
struct text text_trim(struct text input);

/* The hash and equality functions of a GHashTable whose keys point to a struct text. */
unsigned text_key_hash(const void *text);
int text_key_equal(const void *left, const void *right);
