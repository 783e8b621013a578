#include "common/redis/reply.h"

static const struct {
    const char *start;
    enum redis_verdict verdict;
} verdicts[] = {
    {"MOVED ", REDIS_MOVED},
    {"ASK ", REDIS_ASK},
    {"TRYAGAIN ", REDIS_SPLIT},
    {"CROSSSLOT ", REDIS_SPLIT},
    {"CLUSTERDOWN ", REDIS_UNAVAILABLE},
    {"LOADING ", REDIS_UNAVAILABLE},
    {"BUSY ", REDIS_UNAVAILABLE},
    {"MASTERDOWN ", REDIS_UNAVAILABLE},
    {"READONLY ", REDIS_UNAVAILABLE},
    {"MISCONF ", REDIS_UNAVAILABLE},
    {"NOREPLICAS ", REDIS_UNAVAILABLE},
    {"NOAUTH ", REDIS_UNAVAILABLE},
    /* Envoy's words for a shard that is away. */
    {"no upstream host", REDIS_UNAVAILABLE},
    {"upstream ", REDIS_UNAVAILABLE},
    {"WRONGTYPE ", REDIS_KEY_REFUSED},
    {"NOSCRIPT ", REDIS_NO_SCRIPT},
    {"OOM ", REDIS_FULL},
};

enum redis_verdict redis_reply_verdict(const redisReply *reply)
{
    if (reply->type != REDIS_REPLY_ERROR)
        return REDIS_DONE;
    for (size_t i = 0; i < G_N_ELEMENTS(verdicts); i++) {
        if (g_str_has_prefix(reply->str, verdicts[i].start))
            return verdicts[i].verdict;
    }
    /* Before Redis 7, an error inside a script comes wrapped in another. */
    if (g_str_has_prefix(reply->str, "ERR ") && strstr(reply->str, "-READONLY "))
        return REDIS_UNAVAILABLE;
    /* A forbidden command is worded "no permissions to run". */
    return g_str_has_prefix(reply->str, "NOPERM ") && strstr(reply->str, "to access") ? REDIS_KEY_REFUSED
                                                                                      : REDIS_FAILED;
}

bool redis_reply_target(const redisReply *reply, const char *asked_host, struct address *target,
                        struct arena *arena)
{
    const char *start = strrchr(reply->str, ' ');
    const char *colon = start ? strrchr(start, ':') : NULL;
    guint64 port;
    if (!colon || !g_ascii_string_to_unsigned(colon + 1, 10, 1, UINT16_MAX, &port, NULL))
        return false;
    struct text host = arena_copy(arena, (struct text){start + 1, (size_t)(colon - start - 1)});
    *target = address_make(host.size > 0 ? host.data : asked_host, (int)port, arena);
    return true;
}

struct text redis_reply_text(const redisReply *reply)
{
    return reply->str ? (struct text){reply->str, reply->len} : TEXT("");
}

bool redis_reply_is_array(const redisReply *reply, size_t least_elements)
{
    return reply->type == REDIS_REPLY_ARRAY && reply->elements >= least_elements;
}

struct text redis_info_field(const redisReply *info, const char *name)
{
    size_t length = strlen(name);
    for (const char *line = redis_reply_text(info).data; *line; line += strspn(line, "\r\n")) {
        size_t line_length = strcspn(line, "\r\n");
        if (strncmp(line, name, length) == 0 && line[length] == ':')
            return (struct text){line + length + 1, line_length - length - 1};
        line += line_length;
    }
    return (struct text){0};
}

bool redis_reply_fail(const redisReply *reply, struct error *error)
{
    error_write(error, "Redis: %s", reply->str);
    if (g_str_has_prefix(reply->str, "NOPERM "))
        error->code = ERROR_FORBIDDEN;
    else if (g_str_has_prefix(reply->str, "UNBLOCKED "))
        error->code = ERROR_INTERRUPTED;
    else if (strstr(reply->str, "no such key"))
        error->code = ERROR_NOT_FOUND;
    return false;
}
