#include "client/value.h"

#include <glib.h>
#include <string.h>

static void replace_bytes(struct cachewarden_value *value, GBytes *bytes)
{
    cachewarden_value_free(value);
    value->storage = bytes;
    value->data = g_bytes_get_data(bytes, &value->size);
}

void cachewarden_value_set(struct cachewarden_value *value, const void *data, size_t size)
{
    char *copy = g_malloc(size + 1);
    if (size > 0)
        memcpy(copy, data, size);
    copy[size] = '\0';
    replace_bytes(value, g_bytes_new_take(copy, size));
}

void cachewarden_value_free(struct cachewarden_value *value)
{
    g_bytes_unref(value->storage);
    *value = (struct cachewarden_value){0};
}

void value_take(struct cachewarden_value *value, redisReply **string, enum cachewarden_source source)
{
    redisReply *owner = g_steal_pointer(string);
    replace_bytes(value, g_bytes_new_with_free_func(owner->str, owner->len, freeReplyObject, owner));
    value->source = source;
}

struct cachewarden_value value_share(const struct cachewarden_value *value, enum cachewarden_source source)
{
    return (struct cachewarden_value){value->data, value->size, source,
                                      value->storage ? g_bytes_ref(value->storage) : NULL};
}

enum cachewarden_status value_produce(cachewarden_loader *produce, void *context,
                                      struct cachewarden_value *value, struct error *error)
{
    enum cachewarden_status status = produce(context, value);
    if (status != CACHEWARDEN_OK)
        cachewarden_value_free(value);
    if (status == CACHEWARDEN_ABSENT || value->storage) {
        value->source = CACHEWARDEN_FROM_LOADER;
        return status;
    }
    error_write(error, status == CACHEWARDEN_OK ? "the callback returned CACHEWARDEN_OK but set no value"
                                                : "the callback failed");
    return CACHEWARDEN_FAILED;
}
