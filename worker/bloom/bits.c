#include "worker/bloom/bits.h"

#include <glib.h>
#include <math.h>
#include <openssl/evp.h>

/* SHA-1, which is the hash that Redis gives its scripts, has 32 bits for the block and 12 for each of these.
 */
enum { MOST_HASHES = 10, BLOCK_BITS = BLOOM_BLOCK_BYTES * 8 };

struct bloom_shape bloom_shape_for(int64_t capacity, double error_rate)
{
    const double allowance_for_uneven_blocks = 1.06;
    int hashes = CLAMP((int)lround(-log2(error_rate)), 1, MOST_HASHES);
    double bits_per_value = -hashes / log(1 - pow(error_rate, 1.0 / hashes)) * allowance_for_uneven_blocks;
    return (struct bloom_shape){(int64_t)((double)capacity * bits_per_value / BLOCK_BITS) + 1, hashes};
}

struct bloom_bits *bloom_bits_new(struct bloom_shape shape)
{
    struct bloom_bits *bits = g_new(struct bloom_bits, 1);
    *bits =
        (struct bloom_bits){shape, g_malloc0_n((size_t)shape.blocks, BLOOM_BLOCK_BYTES), EVP_MD_CTX_new()};
    if (!EVP_DigestInit_ex2(bits->digester, EVP_sha1(), NULL))
        g_error("OpenSSL has no SHA-1");
    return bits;
}

void bloom_bits_free(struct bloom_bits *bits)
{
    if (!bits)
        return;
    EVP_MD_CTX_free(bits->digester);
    g_free(bits->bytes);
    g_free(bits);
}

void bloom_bits_add(struct bloom_bits *bits, struct text value)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    if (!EVP_DigestInit_ex2(bits->digester, NULL, NULL) ||
        !EVP_DigestUpdate(bits->digester, value.data, value.size) ||
        !EVP_DigestFinal_ex(bits->digester, digest, NULL))
        g_error("OpenSSL cannot compute a SHA-1");
    uint32_t choice = (uint32_t)digest[0] << 24 | digest[1] << 16 | digest[2] << 8 | digest[3];
    unsigned char *block = bits->bytes + choice % bits->shape.blocks * BLOOM_BLOCK_BYTES;
    for (int i = 0; i < bits->shape.hashes; i++) {
        const unsigned char *pair = digest + 4 + i * 3 / 2;
        unsigned position = ((pair[0] << 8 | pair[1]) >> (i % 2 ? 0 : 4) & 0xfff) % BLOCK_BITS;
        block[position / 8] |= 1 << position % 8;
    }
}
