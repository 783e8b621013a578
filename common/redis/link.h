#pragma once

#include <event2/event.h>

#include "common/redis/reply.h"
#include "common/redis/settings.h"

/* A pipelined connection to one server, on a libevent loop. It connects, and logs in, when there is something
 * to send. */

struct redis_command {
    const struct text *words;
    size_t count;
};

/* REDIS_COMMAND(TEXT("GET"), key), valid until the end of the enclosing block. */
#define REDIS_COMMAND(...) \
    ((struct redis_command){(const struct text[]){__VA_ARGS__}, \
                            sizeof((struct text[]){__VA_ARGS__}) / sizeof(struct text)})

/* The reply is borrowed. It is NULL if the connection closed first; the command may then have run or not. */
typedef void redis_handler(void *context, redisReply *reply);

enum redis_role { REDIS_DATA, REDIS_SENTINEL };

/* `closed` is optional. It is called for each connection that fails or ends, after the handlers that were
 * waiting. */
struct redis_link *redis_link_new(struct event_base *base, const struct redis_settings *settings,
                                  struct address address, enum redis_role role,
                                  void (*closed)(void *context, const char *reason), void *context);
/* Waiting handlers get NULL, and `closed` is not called. Not from one of the link's own callbacks. NULL is
 * allowed. */
void redis_link_free(struct redis_link *link);

/* `handler` may be NULL, and is never called before this returns. */
void redis_link_send(struct redis_link *link, struct redis_command command, redis_handler *handler,
                     void *context);

/* For a link that subscribes: `handler` gets the payload of each message, with the link's context. */
void redis_link_take_messages(struct redis_link *link, redis_handler *handler);

/* Called by a handler, it makes the reply the handler's own, for freeReplyObject. */
void redis_link_keep_reply(struct redis_link *link);

/* For a caller that may block: sends what is queued and handles the replies without the loop, in half the
 * system calls. Whatever is less simple (connecting, TLS, a full socket, a slow reply, a failure) is left
 * for the loop to finish. Not from one of the link's own callbacks. */
void redis_link_exchange(struct redis_link *link);

/* Closes the connection, if there is one, as though it had failed. Handlers may call this. */
void redis_link_drop(struct redis_link *link, const char *reason);

struct address redis_link_address(const struct redis_link *link);
/* Why the latest connection ended. */
const struct error *redis_link_failure(const struct redis_link *link);
/* The same if there is no reply, and else the error reply. */
void redis_link_explain(const struct redis_link *link, const redisReply *reply, struct error *error);
