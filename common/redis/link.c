#include "common/redis/link.h"

#include <event2/buffer.h>
#include <poll.h>

#include "common/clock.h"
#include "common/config/reader.h"
#include "common/redis/dialer.h"
#include "common/timer.h"

enum { LONGEST_HEADER = 24, LARGEST_WRITE = 1024 * 1024, DIRECT_READ_SIZE = 32 * 1024, DIRECT_WAIT_MS = 10 };

struct expectation {
    redis_handler *handler;
    void *context;
};

struct redis_link {
    struct event_base *base;
    const struct redis_settings *settings;
    struct arena arena;
    struct address address;
    enum redis_role role;
    void (*closed)(void *context, const char *reason);
    redis_handler *on_message;
    void *context;

    struct dialer *dialer;
    struct bufferevent *stream;
    redisReader *parser;
    uint64_t drops;
    bool is_reply_kept; /* by the handler that is running */
    int greetings_left;
    bool is_logging_in; /* the next reply is to AUTH */
    /* Commands wait here until the login has worked: after a failed SELECT they would act on the wrong
     * database. */
    struct evbuffer *held;
    struct evbuffer *expectations; /* a queue of struct expectation */
    struct timer *watchdog;
    int64_t last_progress_ms;
    struct error failure;
};

static char *write_header(char *at, char type, size_t number)
{
    char digits[LONGEST_HEADER];
    char *first = digits + sizeof digits;
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    *at++ = type;
    while (first < digits + sizeof digits)
        *at++ = *first++;
    return mempcpy(at, "\r\n", 2);
}

/* Not hiredis's formatter, whose sprintf for each word took an eighth of the time of a small message. */
static void append_command(struct evbuffer *output, struct redis_command command)
{
    size_t most = LONGEST_HEADER;
    for (size_t i = 0; i < command.count; i++)
        most += LONGEST_HEADER + command.words[i].size + 2;
    struct evbuffer_iovec space;
    if (evbuffer_reserve_space(output, (ev_ssize_t)most, &space, 1) != 1)
        g_error("out of memory");
    char *at = write_header(space.iov_base, '*', command.count);
    for (const struct text *word = command.words; word < command.words + command.count; word++) {
        at = write_header(at, '$', word->size);
        at = mempcpy(word->size > 0 ? mempcpy(at, word->data, word->size) : at, "\r\n", 2);
    }
    space.iov_len = (size_t)(at - (char *)space.iov_base);
    evbuffer_commit_space(output, &space, 1);
}

static bool is_waiting(const struct redis_link *link)
{
    return evbuffer_get_length(link->expectations) > 0;
}

static void disconnect(struct redis_link *link)
{
    link->drops++;
    g_clear_pointer(&link->dialer, dialer_abandon);
    g_clear_pointer(&link->stream, bufferevent_free);
    g_clear_pointer(&link->parser, redisReaderFree);
    timer_cancel(link->watchdog);
    evbuffer_drain(link->held, evbuffer_get_length(link->held));
    /* Set apart, because a handler may send again, on a new connection. */
    struct evbuffer *failed = link->expectations;
    link->expectations = evbuffer_new();
    for (struct expectation next; evbuffer_remove(failed, &next, sizeof next) > 0;) {
        if (next.handler)
            next.handler(next.context, NULL);
    }
    evbuffer_free(failed);
}

static void fail_with(struct redis_link *link, const struct error *failure)
{
    link->failure = *failure;
    disconnect(link);
    if (link->closed)
        link->closed(link->context, link->failure.message);
}

void redis_link_drop(struct redis_link *link, const char *reason)
{
    if (!link->stream && !link->dialer)
        return;
    struct error failure;
    error_write(&failure, "%s", reason);
    fail_with(link, &failure);
}

static void check_progress(void *context)
{
    struct redis_link *link = context;
    if (!link->stream || !is_waiting(link))
        return;
    int64_t left_ms = link->last_progress_ms + link->settings->timeout_ms - clock_monotonic_ms();
    if (left_ms > 0)
        timer_fire_within(link->watchdog, left_ms);
    else
        redis_link_drop(link, "no reply within redis.timeout");
}

static void start_waiting(struct redis_link *link)
{
    link->last_progress_ms = clock_monotonic_ms();
    timer_fire_within(link->watchdog, link->settings->timeout_ms);
}

static void take_greeting(struct redis_link *link, const redisReply *reply)
{
    if (reply->type == REDIS_REPLY_ERROR) {
        struct error reason;
        error_write(&reason, "%s%s", link->is_logging_in ? "it refused the login: " : "", reply->str);
        fail_with(link, &reason);
        return;
    }
    link->is_logging_in = false;
    if (--link->greetings_left == 0)
        bufferevent_write_buffer(link->stream, link->held);
}

static void dispatch(struct redis_link *link, redisReply *reply)
{
    struct expectation next;
    if (link->greetings_left > 0) {
        take_greeting(link, reply);
    } else if (link->on_message && redis_reply_is_array(reply, 3) &&
               text_is(redis_reply_text(reply->element[0]), "message")) {
        link->on_message(link->context, reply->element[2]);
    } else if (evbuffer_remove(link->expectations, &next, sizeof next) <= 0) {
        redis_link_drop(link, reply->type == REDIS_REPLY_ERROR ? reply->str
                                                               : "it sent a reply that nothing asked for");
    } else if (next.handler) {
        next.handler(next.context, reply);
    }
}

static void dispatch_replies(struct redis_link *link)
{
    link->last_progress_ms = clock_monotonic_ms();
    for (uint64_t drops = link->drops; drops == link->drops;) {
        void *reply;
        if (redisReaderGetReply(link->parser, &reply) != REDIS_OK) {
            redis_link_drop(link, "it does not speak the Redis protocol; if it wants TLS, use rediss://");
            return;
        }
        if (!reply)
            return;
        link->is_reply_kept = false;
        dispatch(link, reply);
        if (!link->is_reply_kept)
            freeReplyObject(reply);
    }
}

void redis_link_take_messages(struct redis_link *link, redis_handler *handler)
{
    link->on_message = handler;
}

void redis_link_keep_reply(struct redis_link *link)
{
    link->is_reply_kept = true;
}

static void on_readable(struct bufferevent *stream, void *context)
{
    struct redis_link *link = context;
    struct evbuffer *input = bufferevent_get_input(stream);
    size_t size = evbuffer_get_length(input);
    redisReaderFeed(link->parser, (const char *)evbuffer_pullup(input, -1), size);
    evbuffer_drain(input, size);
    dispatch_replies(link);
}

/* libevent has no call that sends at once. Going through its loop doubles the system calls of a cache hit. */
static bool write_directly(struct redis_link *link)
{
    struct evbuffer *output = bufferevent_get_output(link->stream);
    evbuffer_unfreeze(output, 1); /* libevent keeps the front of this buffer to itself */
    evbuffer_write(output, bufferevent_getfd(link->stream));
    evbuffer_freeze(output, 1);
    return evbuffer_get_length(output) == 0;
}

static bool read_directly(struct redis_link *link)
{
    char bytes[DIRECT_READ_SIZE];
    struct pollfd socket = {.fd = bufferevent_getfd(link->stream), .events = POLLIN};
    if (poll(&socket, 1, DIRECT_WAIT_MS) <= 0)
        return false;
    ssize_t size = recv(socket.fd, bytes, sizeof bytes, 0);
    if (size <= 0)
        return false;
    redisReaderFeed(link->parser, bytes, (size_t)size);
    dispatch_replies(link);
    return true;
}

void redis_link_exchange(struct redis_link *link)
{
    if (!link->stream || link->greetings_left > 0 || link->settings->tls_context || !write_directly(link))
        return;
    while (link->stream && is_waiting(link) && read_directly(link)) {
    }
}

static void on_event(struct bufferevent *stream, short events, void *context)
{
    struct error reason;
    dialer_explain(stream, events, &reason);
    fail_with(context, &reason);
}

static void greet(struct redis_link *link, struct redis_command command)
{
    append_command(bufferevent_get_output(link->stream), command);
    link->greetings_left++;
}

static void log_in(struct redis_link *link)
{
    const struct redis_settings *settings = link->settings;
    const char *user = link->role == REDIS_SENTINEL ? settings->sentinel->user : settings->url.user;
    g_autofree char *password =
        link->role == REDIS_SENTINEL
            ? config_current_password(settings->sentinel->password_file, settings->sentinel->password)
            : config_current_password(settings->url.password_file, settings->url.password);
    link->greetings_left = 0;
    link->is_logging_in = user || password;
    if (user)
        greet(link, REDIS_COMMAND(TEXT("AUTH"), text_from(user), text_from(password ? password : "")));
    else if (password)
        greet(link, REDIS_COMMAND(TEXT("AUTH"), text_from(password)));
    if (link->role == REDIS_DATA && settings->database != 0)
        greet(link, REDIS_COMMAND(TEXT("SELECT"), text_from(settings->url.path)));
    if (link->greetings_left == 0)
        bufferevent_write_buffer(link->stream, link->held);
}

static void on_dialed(void *context, struct bufferevent *stream, const struct error *failure)
{
    struct redis_link *link = context;
    link->dialer = NULL;
    if (!stream) {
        fail_with(link, failure);
        return;
    }
    link->stream = stream;
    link->parser = redisReaderCreate();
    bufferevent_setcb(stream, on_readable, NULL, on_event, link);
    bufferevent_set_max_single_write(stream, LARGEST_WRITE);
    bufferevent_enable(stream, EV_READ | EV_WRITE);
    start_waiting(link);
    log_in(link);
}

void redis_link_send(struct redis_link *link, struct redis_command command, redis_handler *handler,
                     void *context)
{
    if (!link->stream && !link->dialer)
        link->dialer = dialer_start(link->base, link->settings, link->address, on_dialed, link);
    if (!is_waiting(link))
        start_waiting(link);
    evbuffer_add(link->expectations, &(struct expectation){handler, context}, sizeof(struct expectation));
    append_command(link->stream && link->greetings_left == 0 ? bufferevent_get_output(link->stream)
                                                             : link->held,
                   command);
}

struct redis_link *redis_link_new(struct event_base *base, const struct redis_settings *settings,
                                  struct address address, enum redis_role role,
                                  void (*closed)(void *context, const char *reason), void *context)
{
    struct redis_link *link = g_new(struct redis_link, 1);
    *link = (struct redis_link){.base = base,
                                .settings = settings,
                                .role = role,
                                .closed = closed,
                                .context = context,
                                .held = evbuffer_new(),
                                .expectations = evbuffer_new(),
                                .watchdog = timer_new(base, check_progress, link)};
    link->address = address_make(address.host, address.port, &link->arena);
    return link;
}

void redis_link_free(struct redis_link *link)
{
    if (!link)
        return;
    error_write(&link->failure, "the connection is no longer needed");
    disconnect(link);
    g_assert(!link->dialer); /* a handler sent on a link that is being freed */
    timer_free(link->watchdog);
    evbuffer_free(link->held);
    evbuffer_free(link->expectations);
    arena_free(&link->arena);
    g_free(link);
}

struct address redis_link_address(const struct redis_link *link)
{
    return link->address;
}

const struct error *redis_link_failure(const struct redis_link *link)
{
    return &link->failure;
}

void redis_link_explain(const struct redis_link *link, const redisReply *reply, struct error *error)
{
    if (reply)
        error_write(error, "%s", reply->str);
    else
        *error = link->failure;
}
