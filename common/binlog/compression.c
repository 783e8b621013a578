#include "common/binlog/compression.h"

#include <glib.h>
#include <libdeflate.h>
#include <zstd.h>

bool compression_inflate(struct text *text, size_t most_bytes, struct arena *arena)
{
    enum { IS_COMPRESSED = 0x80, LACKS_WRAPPER = 0x08, SIZE_OF_SIZE = 0x07 };
    struct input input = {.rest = *text};
    uint64_t header = input_number(&input, 1);
    uint64_t size = big_endian(input_take(&input, header & SIZE_OF_SIZE));
    *text = input.rest;
    if (!(header & IS_COMPRESSED) || input.is_short || size > most_bytes)
        return header == 0 && !input.is_short;
    struct libdeflate_decompressor *decompressor = libdeflate_alloc_decompressor();
    char *content = arena_allocate(arena, size + 1);
    bool is_whole =
        decompressor && (header & LACKS_WRAPPER ? libdeflate_deflate_decompress : libdeflate_zlib_decompress)(
                            decompressor, text->data, text->size, content, size, NULL) == LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(decompressor);
    *text = (struct text){content, size};
    return is_whole;
}

struct payload {
    ZSTD_DCtx *zstd; /* NULL if it isn't compressed after all */
    ZSTD_inBuffer input;
    bool is_whole; /* so far: no frame is unfinished */
};

/* Returns how many of the bytes there were. */
static size_t read_bytes(struct payload *payload, char *out, size_t size)
{
    ZSTD_inBuffer *input = &payload->input;
    if (!payload->zstd) {
        size = MIN(size, input->size - input->pos);
        memcpy(out, (const char *)input->src + input->pos, size);
        input->pos += size;
        return size;
    }
    ZSTD_outBuffer output = {out, size, 0};
    while (output.pos < size && (input->pos < input->size || !payload->is_whole)) {
        size_t before = input->pos + output.pos, hint = ZSTD_decompressStream(payload->zstd, &output, input);
        payload->is_whole = hint == 0;
        if (ZSTD_isError(hint) || input->pos + output.pos == before)
            break;
    }
    return output.pos;
}

static bool read_events(struct payload *payload, bool (*take)(void *context, struct text event),
                        void *context)
{
    enum { PIECE_SIZE = 1024 * 1024 };
    g_autoptr(GString) event = g_string_sized_new(BINLOG_HEADER_SIZE);
    size_t found;
    while ((found = read_bytes(payload, event->str, BINLOG_HEADER_SIZE)) == BINLOG_HEADER_SIZE) {
        size_t size = binlog_event_size(event->str);
        bool is_kept = size <= BINLOG_LARGEST_EVENT;
        /* It grows only by what is really there. */
        for (size_t at = BINLOG_HEADER_SIZE, piece; at < size; at += piece) {
            piece = MIN(size - at, PIECE_SIZE);
            g_string_set_size(event, (is_kept ? at : 0) + piece);
            if (read_bytes(payload, event->str + event->len - piece, piece) < piece)
                return false;
        }
        if (!take(context, (struct text){is_kept ? event->str : NULL, size}))
            return false;
    }
    return found == 0 && payload->is_whole;
}

bool compression_read_payload(struct text body, bool (*take)(void *context, struct text event), void *context)
{
    enum { FIELD_END = 0, FIELD_METHOD = 2, METHOD_ZSTD = 0, METHOD_NONE = 255 };
    struct input input = {.rest = body};
    uint64_t method = METHOD_ZSTD;
    for (uint64_t field; (field = input_packed(&input)) != FIELD_END;) {
        struct input value = {.rest = input_take(&input, input_packed(&input))};
        method = field == FIELD_METHOD ? input_packed(&value) : method;
    }
    struct payload payload = {
        method == METHOD_NONE ? NULL : ZSTD_createDCtx(), {input.rest.data, input.rest.size, 0}, true};
    bool is_read = !input.is_short && (method == METHOD_ZSTD || method == METHOD_NONE) &&
                   read_events(&payload, take, context);
    ZSTD_freeDCtx(payload.zstd);
    return is_read;
}
