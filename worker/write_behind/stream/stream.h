/* Reads one stream into the WAL while this instance owns it, and trims it. Belongs to one thread. */
#pragma once

#include "common/backoff.h"
#include "worker/write_behind/stream/aging.h"
#include "worker/write_behind/stream/page.h"
#include "worker/write_behind/wal_appender.h"

enum stream_state {
    STREAM_UNOWNED,
    STREAM_WAITING, /* for a seek request */
    STREAM_READING,
    STREAM_STOPPED, /* given up for now, so that an instance whose WAL knows more can have it */
};

struct stream {
    struct write_state *shared;
    const char *owner;
    char *name;
    struct stream_access access;
    struct wal_appender appender; /* open unless unowned */
    struct stream_page page;
    enum stream_state state;
    bool is_placed;       /* it has found where to read from, or that another instance owns it */
    bool is_last_reader;  /* it has seen the head's entry since its last seek request */
    struct position seen; /* the head before that request, if it had seen that entry */
    bool is_at_end;
    bool is_standby;
    uint64_t standby_epoch;   /* the client's, when it last asked */
    int64_t defer_until_ms;   /* a standby leaves the stream to its last owner until then */
    struct seek_request seek; /* the last */
    struct position awaited;  /* if known, the head is gone and whatever comes after this is new */
    size_t page_entries;
    bool shares_thread; /* so it looks for new entries now and then, and never blocks for them */
    int64_t poll_ms;

    bool is_policy_accepted, is_policy_reported;
    uint64_t policy_epoch;
    int64_t policy_ms, own_ms, upkeep_ms;
    struct aging aging;
    struct position trimmed_flushed, trimmed_aged;
    int64_t read_in_stream; /* entries that Redis still has and the WAL has had */
    struct backoff backoff;
    char *node; /* as last reported */
    bool is_reachable;
};

/* The texts and the client must outlive it. */
void stream_init(struct stream *stream, struct write_state *shared, const struct redis_settings *redis,
                 struct redis_client *client, const char *key, const char *owner);

/* Does the next piece of work, blocking for a fraction of a second or redis.timeout at most. Returns how long
 * to wait before the next call. */
int64_t stream_step(struct stream *stream);

/* Trims once more and gives the stream up. False if Redis didn't answer. */
bool stream_release(struct stream *stream);

void stream_clear(struct stream *stream);
