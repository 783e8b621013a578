/* Reads entries of a stream, with a bound on their bytes both in Redis and here. */
#pragma once

#include "worker/write_behind/stream/access.h"

/* Entries, in the order asked for, and clipped as the WAL clips them. Zeroed, it is empty. */
struct stream_page {
    struct source_message *entries;
    size_t count;
    size_t size;   /* of the messages */
    bool is_last;  /* the stream had no more in that direction */
    bool is_large; /* only one thread at a time holds such a page */
    struct arena arena;
};

/* Each replaces the page's content with up to `count` entries. It stops at about a megabyte, but not before
 * it has one beyond `from`. The first leaves out the entry at `from` unless `inclusive`; the second runs
 * backwards. */
MUST_CHECK bool stream_read(struct stream_access *access, const struct position *from, bool inclusive,
                            size_t count, struct stream_page *page);
MUST_CHECK bool stream_read_back(struct stream_access *access, const struct position *from, bool inclusive,
                                 size_t count, struct stream_page *page);

/* From the thread that read it. */
void stream_page_clear(struct stream_page *page);
#define AUTO_STREAM_PAGE(name) __attribute__((cleanup(stream_page_clear))) struct stream_page name = {0}
