#include "worker/engine/marker/key_search.h"

#include <glib.h>

#include "common/redis/scan.h"

struct search {
    struct redis_link *link;
    struct arena arena;
    struct text pattern, except;
    char cursor[REDIS_CURSOR_SIZE];
    void (*done)(void *context, const char *key, bool is_cut_short);
    void *context;
};

static void on_keys(void *context, redisReply *reply);

static void take_step(struct search *search)
{
    redis_link_send(search->link,
                    REDIS_COMMAND(TEXT("SCAN"), text_from(search->cursor), TEXT("MATCH"), search->pattern,
                                  TEXT("COUNT"), TEXT("1000")),
                    on_keys, search);
}

static void on_keys(void *context, redisReply *reply)
{
    struct search *search = context;
    struct error unused;
    const redisReply *keys = reply ? redis_scan_read(reply, search->cursor, &unused) : NULL;
    const char *found = NULL;
    for (size_t i = 0; keys && i < keys->elements; i++) {
        if (!text_equal(redis_reply_text(keys->element[i]), search->except))
            found = keys->element[i]->str;
    }
    if (keys && !found && strcmp(search->cursor, "0") != 0) {
        take_step(search);
        return;
    }
    search->done(search->context, found, !reply || redis_reply_verdict(reply) == REDIS_UNAVAILABLE);
    arena_free(&search->arena);
    g_free(search);
}

void key_search_start(struct redis_link *link, const char *prefix, const char *except,
                      void (*done)(void *context, const char *key, bool is_cut_short), void *context)
{
    struct search *search = g_new(struct search, 1);
    *search = (struct search){.link = link, .cursor = "0", .done = done, .context = context};
    search->pattern = redis_scan_pattern(text_from(prefix), &search->arena);
    search->except = arena_copy(&search->arena, text_from(except));
    take_step(search);
}
