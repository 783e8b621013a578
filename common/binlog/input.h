/* Reads bytes from front to back. A read past the end gives nothing and sets `is_short`, so one check after
 * several reads is enough. */
#pragma once

#include <stdint.h>

#include "common/text.h"

struct input {
    struct text rest;
    bool is_short;
};

static inline struct text input_take(struct input *input, uint64_t size)
{
    if (size > input->rest.size) {
        *input = (struct input){TEXT(""), true};
        return input->rest;
    }
    struct text taken = {input->rest.data, size};
    input->rest = (struct text){taken.data + size, input->rest.size - size};
    return taken;
}

/* Both take up to eight bytes. */
static inline uint64_t little_endian(struct text bytes)
{
    uint64_t number = 0;
    for (size_t i = 0; i < bytes.size; i++)
        number |= (uint64_t)(unsigned char)bytes.data[i] << 8 * i;
    return number;
}

static inline uint64_t big_endian(struct text bytes)
{
    uint64_t number = 0;
    for (size_t i = 0; i < bytes.size; i++)
        number = number << 8 | (unsigned char)bytes.data[i];
    return number;
}

static inline uint64_t input_number(struct input *input, size_t size)
{
    return little_endian(input_take(input, size));
}

/* MySQL's length-encoded integer. */
static inline uint64_t input_packed(struct input *input)
{
    uint64_t first = input_number(input, 1);
    return first < 252 ? first : input_number(input, first == 252 ? 2 : first == 253 ? 3 : 8);
}

/* Up to a NUL, which it passes. */
static inline struct text input_string(struct input *input)
{
    struct text string = input_take(input, strnlen(input->rest.data, input->rest.size));
    input_take(input, 1);
    return string;
}

static inline struct text input_bitmap(struct input *input, size_t bits)
{
    return input_take(input, (bits + 7) / 8);
}

static inline bool bitmap_has(struct text bitmap, size_t bit)
{
    return bit / 8 < bitmap.size && bitmap.data[bit / 8] >> bit % 8 & 1;
}
