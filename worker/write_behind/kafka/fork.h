/* Finds where a partition stops being the log that was read, by comparing it with the WAL. No I/O.
 *
 * Two logs that share a message share all before it, and two that differ at an offset share nothing after it.
 * So everything from the first message that differs is unread, provided that the message before it matches or
 * that there is none before it. */
#pragma once

#include "common/log_position.h"
#include "worker/write_behind/wal/format.h"

/* A stretch of the messages that led to a position. */
struct read_messages {
    GArray *all;  /* struct read_message, by offset */
    int64_t from; /* none that was read between this offset and `below` is missing */
    int64_t below;
    size_t most; /* the earliest make way beyond twice this many */
    bool is_cut; /* they did, so the WAL has earlier ones */
    struct position tail;
};

void read_messages_init(struct read_messages *read, int64_t below, size_t most);
void read_messages_clear(struct read_messages *read);

/* Takes the source's records in the WAL's order, with their bodies, and lastly the position in question. */
void read_messages_add(struct read_messages *read, const struct wal_record *record);
void read_messages_end(struct read_messages *read, const struct position *head);

/* Whether the message before that position is among them. */
bool read_messages_has(const struct read_messages *read, struct log_position position);

enum fork_verdict {
    FORK_UNDECIDED, /* it needs the next message */
    FORK_NONE,      /* the log has nothing unread before the head */
    FORK_FOUND,     /* everything after `shared` is unread */
    FORK_SHORT,     /* the log ends at `shared`, before the head. The old one may yet come back */
    FORK_EARLIER,   /* it lies before these messages, if anywhere */
};

struct fork_search {
    const struct read_messages *read;
    int64_t head;
    bool has_base;              /* no message before the next one is unread */
    struct log_position shared; /* after the last message that matched; zeros if none has */
};

/* `first` is the offset of the log's oldest message. Returns the offset from which to give it the messages.
 */
int64_t fork_search_begin(struct fork_search *search, const struct read_messages *read, int64_t head,
                          int64_t first);
enum fork_verdict fork_search_on_message(struct fork_search *search, struct log_position after);
enum fork_verdict fork_search_on_end(const struct fork_search *search, int64_t end);

static inline struct log_position log_position_of(const struct position *position)
{
    return (struct log_position){(int64_t)position->major, position->trailing, position->fingerprint};
}
