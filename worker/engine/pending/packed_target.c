#include "worker/engine/pending/packed_target.h"

enum { BITS_PER_BYTE = 7, HAS_MORE = 1 << BITS_PER_BYTE };

static size_t size_of_number(uint64_t number)
{
    size_t size = 1;
    for (; number >= HAS_MORE; number >>= BITS_PER_BYTE)
        size++;
    return size;
}

static char *write_number(char *out, uint64_t number)
{
    for (; number >= HAS_MORE; number >>= BITS_PER_BYTE)
        *out++ = (char)(number | HAS_MORE);
    *out = (char)number;
    return out + 1;
}

static uint64_t read_number(const char **at)
{
    uint64_t number = 0;
    for (unsigned shift = 0, byte = HAS_MORE; byte & HAS_MORE; shift += BITS_PER_BYTE) {
        byte = (unsigned char)*(*at)++;
        number |= (uint64_t)(byte % HAS_MORE) << shift;
    }
    return number;
}

size_t packed_target_size(struct packed_target target)
{
    return size_of_number(target.range_number) + size_of_number(target.offset_step) +
           size_of_number(target.key.size) + target.key.size;
}

char *packed_target_write(struct packed_target target, char *out)
{
    out = write_number(write_number(write_number(out, target.range_number), target.offset_step),
                       target.key.size);
    return target.key.size > 0 ? mempcpy(out, target.key.data, target.key.size) : out;
}

struct packed_target packed_target_read_after(struct text key)
{
    const char *at = key.data + key.size;
    struct packed_target target;
    target.range_number = read_number(&at);
    target.offset_step = read_number(&at);
    target.key.size = read_number(&at);
    target.key.data = at;
    return target;
}
