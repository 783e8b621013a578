/* The write paths: invalidating, cache-aside and write-through. */
#include <glib.h>

#include "client/entry.h"
#include "client/filter.h"
#include "client/invalidation.h"
#include "client/lease.h"
#include "client/value.h"

static const struct text no_key = {0};

/* True once the deletes are certain: Kafka has the message or, without a topic, Redis has done them. */
static bool invalidate(const struct invalidation *invalidation, struct error *error)
{
    bool is_published = invalidation_publish(invalidation, no_key, error);
    return invalidation->cache->settings.delete_topic ? invalidation_send(invalidation, error) : is_published;
}

enum cachewarden_status cachewarden_invalidate(struct cachewarden *cache,
                                               const struct cachewarden_entry *entries, size_t count)
{
    struct error error;
    AUTO_ARENA(arena);
    struct invalidation invalidation;
    bool is_done = invalidation_prepare(&invalidation, cache, entries, count, &arena, &error) &&
                   invalidate(&invalidation, &error);
    return is_done ? CACHEWARDEN_OK : handle_report(CACHEWARDEN_FAILED, &error);
}

enum cachewarden_status cachewarden_write_aside(struct cachewarden *cache,
                                                const struct cachewarden_entry *entries, size_t count,
                                                cachewarden_writer *write, void *context)
{
    struct error error, ignored;
    AUTO_ARENA(arena);
    struct invalidation invalidation;
    if (!invalidation_prepare(&invalidation, cache, entries, count, &arena, &error))
        return handle_report(CACHEWARDEN_FAILED, &error);
    /* A cache that is down must not stop the database's writes; the steps after the write decide. */
    bool is_in_filters = filter_add(cache, entries, count, &error);
    G_GNUC_UNUSED bool was_deleted = invalidation_delete(&invalidation, no_key, &ignored);
    if (write(context) != CACHEWARDEN_OK) {
        /* A COMMIT that seems to have failed may have worked. */
        invalidate(&invalidation, &ignored);
        error_write(&error, "the callback failed");
        return handle_report(CACHEWARDEN_FAILED, &error);
    }
    is_in_filters = is_in_filters || filter_add(cache, entries, count, &error);
    bool is_confirmed = invalidate(&invalidation, is_in_filters ? &error : &ignored) && is_in_filters;
    return is_confirmed ? CACHEWARDEN_OK : handle_report(CACHEWARDEN_UNCONFIRMED, &error);
}

/* Deleting first revokes any earlier lease, a reader's or a writer's. So of writes that overlap, all but the
 * last to begin are refused their fill, and each of those deletes the key once it has committed. */
static bool seize(const struct invalidation *invalidation, const struct lease *lease)
{
    struct error ignored;
    struct cachewarden_value unwanted = {0};
    bool is_held = invalidation_delete(invalidation, no_key, &ignored) &&
                   lease_get(lease, &unwanted, &ignored) == LEASE_LOAD;
    cachewarden_value_free(&unwanted);
    return is_held;
}

static enum cachewarden_status write_and_fill(const struct invalidation *invalidation,
                                              const struct cachewarden_entry *entry,
                                              cachewarden_loader *write, void *context, struct error *error)
{
    struct cachewarden *cache = invalidation->cache;
    struct error ignored;
    bool is_in_filter = filter_add(cache, entry, 1, error);
    /* With copies, the last is filled and readers load the others. */
    struct lease lease = lease_make(cache, invalidation->keys[invalidation->count - 1]);
    bool is_held = seize(invalidation, &lease);
    struct cachewarden_value value = {0};
    enum cachewarden_status status = value_produce(write, context, &value, error);
    if (status == CACHEWARDEN_FAILED) {
        invalidate(invalidation, &ignored);
        return status;
    }
    is_in_filter = is_in_filter || filter_add(cache, entry, 1, error);
    bool is_stored = is_held && lease_settle(&lease, entry, status, &value, &ignored) == FILL_STORED;
    cachewarden_value_free(&value);
    bool is_current = (is_stored && invalidation_publish(invalidation, lease.key, &ignored)) ||
                      invalidate(invalidation, is_in_filter ? error : &ignored);
    return is_current && is_in_filter ? CACHEWARDEN_OK : CACHEWARDEN_UNCONFIRMED;
}

enum cachewarden_status cachewarden_write_through(struct cachewarden *cache,
                                                  const struct cachewarden_entry *entry,
                                                  cachewarden_loader *write, void *context)
{
    struct error error;
    if (entry_has_tags(entry)) {
        error_write(&error, "an entry with tags cannot be written through; use cachewarden_write_aside");
        return handle_report(CACHEWARDEN_FAILED, &error);
    }
    AUTO_ARENA(arena);
    struct invalidation invalidation;
    if (!invalidation_prepare(&invalidation, cache, entry, 1, &arena, &error))
        return handle_report(CACHEWARDEN_FAILED, &error);
    enum cachewarden_status status = write_and_fill(&invalidation, entry, write, context, &error);
    return status == CACHEWARDEN_OK ? status : handle_report(status, &error);
}
