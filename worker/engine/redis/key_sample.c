#include "worker/engine/redis/key_sample.h"

#include <glib.h>

#include "common/redis/client.h"
#include "common/redis/scan.h"

/* Up to 5,000,000 keys of a node, using about a tenth of its time. A small sample would miss a rare form. */
enum { MOST_PAGES = 5000, PAUSE_US = 5000 };

static enum key_sample_result search_node(struct redis_client *client, struct address node,
                                          struct text pattern, const GRegex *form,
                                          const atomic_bool *is_cancelled)
{
    char cursor[REDIS_CURSOR_SIZE] = "0";
    enum key_sample_result result = KEY_SAMPLE_HAS_NONE;
    for (int page = 0; page < MOST_PAGES; page++) {
        if (*is_cancelled)
            return KEY_SAMPLE_UNKNOWN;
        struct error unused;
        g_autoptr(redisReply) reply =
            redis_client_call_node(client, node,
                                   REDIS_COMMAND(TEXT("SCAN"), text_from(cursor), TEXT("MATCH"), pattern,
                                                 TEXT("COUNT"), TEXT("1000")),
                                   &unused);
        const redisReply *keys = reply ? redis_scan_read(reply, cursor, &unused) : NULL;
        if (!keys)
            result = KEY_SAMPLE_UNKNOWN;
        for (size_t i = 0; keys && i < keys->elements; i++) {
            struct text key = redis_reply_text(keys->element[i]);
            if (g_regex_match_full(form, key.data, (gssize)key.size, 0, 0, NULL, NULL))
                result = KEY_SAMPLE_HAS_ONE;
        }
        if (result != KEY_SAMPLE_HAS_NONE || strcmp(cursor, "0") == 0)
            break;
        g_usleep(PAUSE_US);
    }
    return result;
}

enum key_sample_result key_sample_search(const struct redis_settings *redis, struct text pattern,
                                         const char *form, const atomic_bool *is_cancelled)
{
    g_autoptr(GRegex) regex = g_regex_new(form, G_REGEX_RAW, 0, NULL);
    struct redis_client *client = redis_client_new(redis);
    AUTO_ARENA(arena);
    struct error unused;
    struct address *nodes;
    size_t count = regex ? redis_client_primaries(client, &nodes, &arena, &unused) : 0;
    enum key_sample_result result = count > 0 ? KEY_SAMPLE_HAS_NONE : KEY_SAMPLE_UNKNOWN;
    for (size_t i = 0; i < count && result == KEY_SAMPLE_HAS_NONE; i++)
        result = search_node(client, nodes[i], pattern, regex, is_cancelled);
    redis_client_free(client);
    return result;
}
