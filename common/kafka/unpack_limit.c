#include "common/kafka/unpack_limit.h"

#include <dlfcn.h>
#include <glib.h>
#include <zlib.h>

/* No further batch is begun past this. */
enum { FETCH_MOST_BYTES = 32 << 20 };

#define EXPORTED __attribute__((visibility("default")))
#define CODEC_FAILURE ((size_t)-1) /* the generic error of zstd and of LZ4 */

/* The codec library's own function of that name. */
#define ORIGINAL(name) \
    ({ \
        static _Atomic(void *) found; \
        if (!found) \
            found = dlsym(RTLD_NEXT, #name); \
        (__typeof__(&(name)))found; \
    })

EXPORTED size_t ZSTD_decompress(void *output, size_t capacity, const void *input, size_t size);
EXPORTED size_t LZ4F_getFrameInfo(void *context, void *information, const void *input, size_t *size);
EXPORTED size_t LZ4F_decompress(void *context, void *output, size_t *capacity, const void *input,
                                size_t *size, const void *options);

static _Thread_local struct {
    struct unpack_limit *limit; /* NULL on a thread that doesn't fetch */
    size_t fetch_bytes;
    const void *batch;
    size_t batch_bytes;
} current;

void unpack_limit_begin(struct unpack_limit *limit)
{
    current.limit = limit;
    current.fetch_bytes = 0;
    current.batch = NULL;
}

void unpack_limit_reset(struct unpack_limit *limit)
{
    limit->bytes = 0;
}

bool unpack_limit_take_deferral(struct unpack_limit *limit)
{
    return limit->deferred > 0 && limit->deferred-- > 0;
}

/* librdkafka may go through one batch several times, to learn its size. */
static bool may_begin(const void *batch)
{
    if (!current.limit || batch == current.batch)
        return true;
    current.batch = batch;
    current.batch_bytes = 0;
    if (MAX(current.fetch_bytes, current.limit->bytes) < FETCH_MOST_BYTES)
        return true;
    current.limit->deferred++;
    return false;
}

static bool may_reach(size_t batch_bytes)
{
    if (!current.limit || batch_bytes <= current.batch_bytes)
        return true;
    current.fetch_bytes += batch_bytes - current.batch_bytes;
    current.limit->bytes += batch_bytes - current.batch_bytes;
    current.batch_bytes = batch_bytes;
    return batch_bytes <= KAFKA_BATCH_MOST_BYTES;
}

size_t ZSTD_decompress(void *output, size_t capacity, const void *input, size_t size)
{
    if (!may_begin(input))
        return CODEC_FAILURE;
    size_t result = ORIGINAL(ZSTD_decompress)(output, capacity, input, size);
    bool is_error_code = result > capacity;
    return is_error_code || may_reach(result) ? result : CODEC_FAILURE;
}

size_t LZ4F_getFrameInfo(void *context, void *information, const void *input, size_t *size)
{
    return may_begin(input) ? ORIGINAL(LZ4F_getFrameInfo)(context, information, input, size) : CODEC_FAILURE;
}

size_t LZ4F_decompress(void *context, void *output, size_t *capacity, const void *input, size_t *size,
                       const void *options)
{
    size_t result = ORIGINAL(LZ4F_decompress)(context, output, capacity, input, size, options);
    return may_reach(current.batch_bytes + *capacity) ? result : CODEC_FAILURE;
}

EXPORTED int inflate(z_streamp strm, int flush)
{
    if (strm->total_in == 0 && !may_begin(strm->next_in))
        return Z_MEM_ERROR;
    int result = ORIGINAL(inflate)(strm, flush);
    return may_reach(strm->total_out) ? result : Z_MEM_ERROR;
}
