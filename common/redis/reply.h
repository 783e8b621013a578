#pragma once

#include <glib.h>
#include <hiredis.h>

#include "common/config/url.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(redisReply, freeReplyObject)

/* What a reply obliges its sender to do. */
enum redis_verdict {
    REDIS_DONE,        /* not an error */
    REDIS_MOVED,       /* the slot has another owner: refresh the map */
    REDIS_ASK,         /* send it once to the named node, after ASKING */
    REDIS_SPLIT,       /* TRYAGAIN or CROSSSLOT: the keys can't be used together now */
    REDIS_UNAVAILABLE, /* not executed, because the node can't serve now: find the primary again, and retry
                          later */
    REDIS_KEY_REFUSED, /* about one of the keys: no permission for it, or the wrong type */
    REDIS_NO_SCRIPT,   /* send the script's source */
    REDIS_FULL,        /* out of memory: deletes still work */
    REDIS_FAILED,      /* any other error */
};

enum redis_verdict redis_reply_verdict(const redisReply *reply);

/* The node that MOVED or ASK names; `asked_host` stands in when it names none. */
MUST_CHECK bool redis_reply_target(const redisReply *reply, const char *asked_host, struct address *target,
                                   struct arena *arena);

/* A string, status or error as text; empty for anything else. */
struct text redis_reply_text(const redisReply *reply);
bool redis_reply_is_array(const redisReply *reply, size_t least_elements);

/* The value of a "name:value" line of an INFO reply; its data is NULL if there is none. */
struct text redis_info_field(const redisReply *info, const char *name);

/* Fills in the error, with its code, from an error reply. Returns false. */
bool redis_reply_fail(const redisReply *reply, struct error *error);
