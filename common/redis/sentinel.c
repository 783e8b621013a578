#include "common/redis/sentinel.h"

#include <glib.h>

#include "common/redis/link.h"
#include "common/timer.h"

/* Once one Sentinel has answered, the rest get this long. */
enum { STRAGGLER_MS = 200 };

struct voter {
    struct sentinel_poll *poll;
    struct redis_link *link;
    bool is_asked;
    struct address vote; /* no name until it has voted in this round */
};

struct sentinel_poll {
    const struct sentinel_settings *settings;
    sentinel_done *done;
    void *context;
    struct voter *voters;
    size_t count;
    bool is_open;
    struct timer *closing;
    struct arena round;
    const char *failed_address;
    struct error failure;
};

static size_t count_votes(const struct sentinel_poll *poll, const char *name)
{
    size_t votes = 0;
    for (size_t i = 0; name && i < poll->count; i++)
        votes += g_strcmp0(poll->voters[i].vote.name, name) == 0;
    return votes;
}

static void close_round(void *context)
{
    struct sentinel_poll *poll = context;
    struct address winner = {0};
    for (size_t i = 0; i < poll->count; i++) {
        if (count_votes(poll, poll->voters[i].vote.name) > count_votes(poll, winner.name))
            winner = poll->voters[i].vote;
    }
    poll->is_open = false;
    poll->done(poll->context, winner.name ? redis_map_of_one(winner) : NULL, poll->failed_address,
               &poll->failure);
}

static bool read_vote(struct voter *voter, const redisReply *reply, struct error *error)
{
    guint64 port;
    if (!reply || reply->type == REDIS_REPLY_ERROR) {
        redis_link_explain(voter->link, reply, error);
        return error_prefix(error, "Sentinel");
    }
    if (!redis_reply_is_array(reply, 2) ||
        !g_ascii_string_to_unsigned(redis_reply_text(reply->element[1]).data, 10, 1, UINT16_MAX, &port, NULL))
        return error_set(error, "Sentinel knows no master named \"%s\"", voter->poll->settings->master);
    voter->vote = address_make(redis_reply_text(reply->element[0]).data, (int)port, &voter->poll->round);
    return true;
}

static void on_answer(void *context, redisReply *reply)
{
    struct voter *voter = context;
    struct sentinel_poll *poll = voter->poll;
    voter->is_asked = false;
    if (!poll->is_open)
        return;
    if (read_vote(voter, reply, &poll->failure))
        timer_fire_within(poll->closing,
                          count_votes(poll, voter->vote.name) > poll->count / 2 ? 0 : STRAGGLER_MS);
    else
        poll->failed_address = redis_link_address(voter->link).name;
    for (size_t i = 0; i < poll->count; i++) {
        if (poll->voters[i].is_asked)
            return;
    }
    timer_fire_within(poll->closing, 0);
}

void sentinel_poll_ask(struct sentinel_poll *poll)
{
    poll->is_open = true;
    arena_reset(&poll->round);
    for (struct voter *voter = poll->voters; voter < poll->voters + poll->count; voter++) {
        voter->vote = (struct address){0};
        if (!voter->is_asked)
            redis_link_send(voter->link,
                            REDIS_COMMAND(TEXT("SENTINEL"), TEXT("get-master-addr-by-name"),
                                          text_from(poll->settings->master)),
                            on_answer, voter);
        voter->is_asked = true;
    }
}

struct sentinel_poll *sentinel_poll_new(struct event_base *base, const struct redis_settings *settings,
                                        sentinel_done *done, void *context)
{
    struct sentinel_poll *poll = g_new(struct sentinel_poll, 1);
    *poll = (struct sentinel_poll){.settings = settings->sentinel,
                                   .done = done,
                                   .context = context,
                                   .voters = g_new(struct voter, settings->sentinel->nodes.count),
                                   .count = settings->sentinel->nodes.count,
                                   .closing = timer_new(base, close_round, poll)};
    for (size_t i = 0; i < poll->count; i++)
        poll->voters[i] =
            (struct voter){.poll = poll,
                           .link = redis_link_new(base, settings, settings->sentinel->addresses[i],
                                                  REDIS_SENTINEL, NULL, NULL)};
    return poll;
}

void sentinel_poll_free(struct sentinel_poll *poll)
{
    if (!poll)
        return;
    poll->is_open = false;
    for (size_t i = 0; i < poll->count; i++)
        redis_link_free(poll->voters[i].link);
    timer_free(poll->closing);
    arena_free(&poll->round);
    g_free(poll->voters);
    g_free(poll);
}
