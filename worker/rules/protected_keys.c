#include "worker/rules/protected_keys.h"

#include "common/key_names.h"

enum key_role protected_keys_role(const struct protected_keys *keys, struct text key)
{
    for (size_t i = 0; keys && i < keys->count; i++) {
        if (text_equal(keys->streams[i], key))
            return KEY_WRITE_STREAM;
    }
    if (!text_starts_with(key, TEXT(OWN_KEY_PREFIX)))
        return KEY_OF_APPLICATION;
    return text_starts_with(key, TEXT(TAG_KEY_PREFIX)) ? KEY_TAG : KEY_OF_WORKER;
}

bool protected_keys_check(const struct protected_keys *keys, struct text key, struct error *error)
{
    switch (protected_keys_role(keys, key)) {
    case KEY_OF_WORKER:
        return error_set(error, "keys that start with \"" OWN_KEY_PREFIX
                                "\" are the worker's own, and are never deleted");
    case KEY_WRITE_STREAM:
        return error_set(error, "\"%.*s\" is a write stream, which must not be deleted", TEXT_FORMAT(key));
    default:
        return true;
    }
}
