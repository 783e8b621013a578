/* Where to go on when a stream no longer has the last entry that was read from it: Redis restarted or failed
 * over to an older copy, or someone else trimmed the stream. No I/O: locate.c asks what each action needs. */
#pragma once

#include "worker/write_behind/stream/page.h"
#include "worker/write_behind/wal/format.h"

enum { REJOIN_PAGE_ENTRIES = 1000 };

enum rejoin_action {
    REJOIN_READ_BACK, /* from `from`, which is left out after the first page */
    REJOIN_ASK_TIME,
    REJOIN_GO_ON, /* every entry after `from` is new */
    REJOIN_STOP,  /* entries may be lost, for `cause` */
};

/* What the WAL says of an entry whose id is not above the head's. Ids alone can't tell: after a failover to a
 * node with a slower clock, new entries get old ids. */
enum entry_status {
    ENTRY_UNKNOWN,
    ENTRY_NEW,
    ENTRY_READ_APART, /* in records that don't lead to the head, so it may be new and yet never land */
    ENTRY_READ,
};

struct rejoin {
    struct position head;
    bool is_last_reader; /* this instance read up to the head, so no other WAL has entries beyond it */
    struct position from;
    const char *cause;

    enum entry_status statuses[REJOIN_PAGE_ENTRIES]; /* of the page in hand */
    struct position tail;                            /* of the records so far */
};

/* `has_older` says whether the stream has any entry up to the head. */
enum rejoin_action rejoin_on_facts(struct rejoin *rejoin, const struct stream_facts *facts, bool has_older);

/* For each page, it takes every record that the WAL has of the stream, and then the page itself. A record
 * needs its body only if the first of these says so. */
bool rejoin_needs_body(const struct stream_page *page, const struct wal_record *record);
void rejoin_on_record(struct rejoin *rejoin, const struct stream_page *page, const struct wal_record *record,
                      bool has_body);
enum rejoin_action rejoin_on_page(struct rejoin *rejoin, const struct stream_page *page);

enum rejoin_action rejoin_on_time(struct rejoin *rejoin, uint64_t server_ms, int64_t wall_ms);
