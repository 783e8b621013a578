/* libcachewarden: a Redis cache in front of a database, without stampedes or stale fills.
 *
 * Every function but cachewarden_close is safe from any thread. A handle does not survive fork: open it in
 * the child. The manual is docs/library.md. */
#ifndef CACHEWARDEN_H
#define CACHEWARDEN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum cachewarden_status {
    CACHEWARDEN_OK,
    CACHEWARDEN_ABSENT,      /* there is no such row */
    CACHEWARDEN_FAILED,      /* see cachewarden_error */
    CACHEWARDEN_UNCONFIRMED, /* the database has the write, but the cache may not know; see cachewarden_error
                              */
};

/* Why this thread's latest call failed, fell back, bypassed Redis or went unconfirmed. Valid until its next
 * call. */
const char *cachewarden_error(void);

/* Opening and closing */

struct cachewarden;

/* From YAML such as "redis: {url: 'redis://127.0.0.1:6379'}", or from a file of it. NULL if the settings are
 * wrong; a server that is down is no error. Unless the program handles SIGPIPE, it is ignored from now on. */
struct cachewarden *cachewarden_open(const char *settings);
struct cachewarden *cachewarden_open_file(const char *path);
/* Once no other call is in progress. NULL is allowed. Values stay valid. */
void cachewarden_close(struct cachewarden *cache);

/* Entries and values */

#define CACHEWARDEN_FOREVER ((int64_t)-1)

/* Describes something that is cached. Set the key and leave what you don't need at zero. */
struct cachewarden_entry {
    const char *key;
    size_t key_size;         /* 0 if the key ends with a NUL */
    int64_t ttl_ms;          /* 0 for the setting `ttl`; may be CACHEWARDEN_FOREVER */
    int64_t stale_ms;        /* how long past its TTL it is served while one caller reloads; may be FOREVER */
    const char *const *tags; /* ends with NULL. An entry with tags is invalidated through them alone */
    unsigned copies;         /* spreads a hot key; must equal `copies` in the worker's rule */
    const char *filter;      /* the worker's Bloom filter of the rows that exist... */
    const char *item;        /* ...and this row's id in it */
    const void *fallback;    /* returned when the value can't be had; never cached */
    size_t fallback_size;
};

enum cachewarden_source {
    CACHEWARDEN_FROM_NOWHERE,
    CACHEWARDEN_FROM_LOCAL,    /* this process's cache */
    CACHEWARDEN_FROM_REDIS,    /* a current entry */
    CACHEWARDEN_FROM_STALE,    /* an entry past its TTL, within stale_ms */
    CACHEWARDEN_FROM_LOADER,   /* the caller's own query */
    CACHEWARDEN_FROM_BYPASS,   /* the same, but Redis failed; see cachewarden_error */
    CACHEWARDEN_FROM_FILTER,   /* absent, says the Bloom filter */
    CACHEWARDEN_FROM_FALLBACK, /* the entry's fallback */
};

struct cachewarden_value {
    const char *data; /* followed by a NUL, which `size` leaves out; NULL if there is no value */
    size_t size;
    enum cachewarden_source source;
    void *storage; /* private */
};

/* For callbacks: copies the bytes into the value that they were given. */
void cachewarden_value_set(struct cachewarden_value *value, const void *data, size_t size);
/* Releases the bytes. Harmless on a value that has none. */
void cachewarden_value_free(struct cachewarden_value *value);

/* Reading */

/* Queries the database on the caller's thread. Returns OK after cachewarden_value_set, ABSENT or FAILED. */
typedef enum cachewarden_status cachewarden_loader(void *context, struct cachewarden_value *value);

/* Gets the entry from the cache, or else from `load`, which runs at most once and for one caller at a time
 * among all the processes that share Redis. Works without Redis, within the cap on loads. Returns OK, ABSENT
 * or FAILED, and always initialises `value`, for cachewarden_value_free. */
enum cachewarden_status cachewarden_fetch(struct cachewarden *cache, const struct cachewarden_entry *entry,
                                          cachewarden_loader *load, void *context,
                                          struct cachewarden_value *value);

/* Queries the database for the entries at the positions in `wanted`, and calls cachewarden_value_set on
 * values[i] for the row of wanted[i]. A value that it leaves unset is a missing row. Returns OK or FAILED. */
typedef enum cachewarden_status cachewarden_many_loader(void *context, const size_t *wanted, size_t count,
                                                        struct cachewarden_value *values);

/* Like cachewarden_fetch for each entry, but the entries share their round trips to each node, and the misses
 * one call of `load`. It calls `load` again only for entries that another caller was loading and didn't
 * store. Returns OK, or FAILED if some entry has no answer, which shows in its value as
 * CACHEWARDEN_FROM_NOWHERE. Any other value without data is a missing row. Always initialises `count` values,
 * for cachewarden_value_free. */
enum cachewarden_status cachewarden_fetch_many(struct cachewarden *cache,
                                               const struct cachewarden_entry *entries, size_t count,
                                               cachewarden_many_loader *load, void *context,
                                               struct cachewarden_value *values);

/* Writing */

/* Changes the database and commits. Returns OK or FAILED. */
typedef enum cachewarden_status cachewarden_writer(void *context);

/* Cache-aside: adds to the entries' filters, deletes the entries, runs `write`, then invalidates them, even
 * if `write` failed. Returns OK, FAILED or UNCONFIRMED. */
enum cachewarden_status cachewarden_write_aside(struct cachewarden *cache,
                                                const struct cachewarden_entry *entries, size_t count,
                                                cachewarden_writer *write, void *context);

/* Write-through: `write` changes the database, commits, and answers as a loader now would. Its answer is
 * cached, unless another write overlapped. For entries without tags. Returns OK, FAILED or UNCONFIRMED. */
enum cachewarden_status cachewarden_write_through(struct cachewarden *cache,
                                                  const struct cachewarden_entry *entry,
                                                  cachewarden_loader *write, void *context);

/* Deletes the entries now and, with `delete_topic`, has the worker delete them again. An entry with tags
 * needs no key: its tags are deleted. OK once Kafka has the message or, without a topic, Redis the delete. */
enum cachewarden_status cachewarden_invalidate(struct cachewarden *cache,
                                               const struct cachewarden_entry *entries, size_t count);

/* Call it before committing a new row, so that the filter never denies it. */
enum cachewarden_status cachewarden_filter_add(struct cachewarden *cache, const char *filter,
                                               const char *item);

/* Messages to the worker. Both wait for the acknowledgement; after FAILED, a message may still arrive. */

/* Sends a delete-cache message, such as {"prefixes": ["search:"]}, to `delete_topic`. */
enum cachewarden_status cachewarden_send_delete(struct cachewarden *cache, const char *message);
/* Sends JSON write messages, in order, to `write_topic` or `write_stream`; none if one is malformed. */
enum cachewarden_status cachewarden_send_writes(struct cachewarden *cache, const char *const *messages,
                                                size_t count);
/* The same, with this Kafka key in place of that of each message's first row, unless it is NULL. */
enum cachewarden_status cachewarden_send_writes_with_key(struct cachewarden *cache, const char *key,
                                                         const char *const *messages, size_t count);

/* Waiting for writes */

/* After any but the first, see cachewarden_error. */
enum cachewarden_outcome {
    CACHEWARDEN_LANDED,   /* MySQL has them all, or skipped some as duplicates or as stale */
    CACHEWARDEN_REFUSED,  /* those that the error names are dead letters, and the others have landed */
    CACHEWARDEN_UNKNOWN,  /* some may still land */
    CACHEWARDEN_NOT_SENT, /* none was sent */
};

struct cachewarden_rows;

/* Runs `sql` in the database of the worker's tables, with autocommit on and outside any transaction, and
 * calls cachewarden_rows_add with the two columns of each row. Returns OK or FAILED. */
typedef enum cachewarden_status cachewarden_query(void *context, const char *sql,
                                                  struct cachewarden_rows *rows);
void cachewarden_rows_add(struct cachewarden_rows *rows, const char *first, const char *second);

/* Sends like cachewarden_send_writes_with_key, and then waits up to `timeout_ms` for the outcome. It calls
 * `query` on the caller's thread, once before sending and then now and again. */
enum cachewarden_outcome cachewarden_send_writes_and_wait(struct cachewarden *cache, const char *key,
                                                          const char *const *messages, size_t count,
                                                          int64_t timeout_ms, cachewarden_query *query,
                                                          void *context);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
