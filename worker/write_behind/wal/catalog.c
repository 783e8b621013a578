#include "worker/write_behind/wal/catalog.h"

#include "common/hash_table.h"

static void free_segment(void *object)
{
    struct wal_segment *segment = object;
    g_hash_table_destroy(segment->ends);
    g_hash_table_destroy(segment->known_damage);
    g_free(segment);
}

void wal_catalog_init(struct wal_catalog *catalog)
{
    *catalog = (struct wal_catalog){
        .segments = g_ptr_array_new_with_free_func(free_segment),
        .tracks = string_table_new(g_free),
    };
}

void wal_catalog_clear(struct wal_catalog *catalog)
{
    g_ptr_array_unref(catalog->segments);
    g_hash_table_destroy(catalog->tracks);
}

struct wal_track *wal_catalog_track(const struct wal_catalog *catalog, const char *source)
{
    return g_hash_table_lookup(catalog->tracks, source);
}

static struct wal_track *ensure_track(struct wal_catalog *catalog, const char *source)
{
    struct wal_track *track = wal_catalog_track(catalog, source);
    if (!track) {
        track = g_new0(struct wal_track, 1);
        track->source = g_strdup(source);
        g_hash_table_insert(catalog->tracks, track->source, track);
    }
    return track;
}

static struct wal_segment *segment_at(const struct wal_catalog *catalog, size_t index)
{
    return g_ptr_array_index(catalog->segments, index);
}

/* The address of an offset in a segment. */
static uint64_t wal_segment_address(const struct wal_segment *segment, uint64_t offset)
{
    return segment->base + MAX(offset, WAL_SEGMENT_HEADER_SIZE) - WAL_SEGMENT_HEADER_SIZE;
}

static uint64_t segment_end(const struct wal_segment *segment)
{
    return wal_segment_address(segment, segment->size);
}

void wal_catalog_add_segment(struct wal_catalog *catalog, uint64_t number, uint64_t size)
{
    struct wal_segment *segment = g_new(struct wal_segment, 1);
    *segment = (struct wal_segment){
        .number = number,
        .base = catalog->end,
        .ends = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .known_damage = g_hash_table_new(NULL, NULL),
    };
    g_ptr_array_add(catalog->segments, segment);
    catalog->last_number = number;
    wal_catalog_resize(catalog, size);
}

void wal_catalog_resize(struct wal_catalog *catalog, uint64_t size)
{
    struct wal_segment *segment = segment_at(catalog, catalog->segments->len - 1);
    catalog->size += size - segment->size;
    segment->size = size;
    catalog->end = segment_end(segment);
}

void wal_catalog_add_record(struct wal_catalog *catalog, const struct wal_record *record, uint64_t end)
{
    struct wal_segment *segment = segment_at(catalog, catalog->segments->len - 1);
    struct wal_track *track = ensure_track(catalog, record->source);
    track->tail = record->after;
    track->tail_address = wal_segment_address(segment, end);
    track->message_count += record->message_count;
    segment->message_count += record->message_count;
    segment->flushed_ms = 0;

    uint64_t *last_end = g_hash_table_lookup(segment->ends, track);
    if (!last_end) {
        g_hash_table_insert(segment->ends, track, last_end = g_new(uint64_t, 1));
        track->segment_count++;
    }
    *last_end = track->tail_address;
}

void wal_catalog_settle(struct wal_catalog *catalog, const char *source, uint64_t address)
{
    struct wal_track *track = wal_catalog_track(catalog, source);
    if (!track)
        return;
    for (size_t i = 0; address < track->settled_address && i < catalog->segments->len; i++) {
        const uint64_t *end = g_hash_table_lookup(segment_at(catalog, i)->ends, track);
        if (end && *end > address)
            segment_at(catalog, i)->flushed_ms = 0;
    }
    track->settled_address = address;
}

struct wal_segment *wal_catalog_find(const struct wal_catalog *catalog, uint64_t address)
{
    size_t low = 0;
    for (size_t high = catalog->segments->len; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (segment_end(segment_at(catalog, middle)) > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low < catalog->segments->len ? segment_at(catalog, low) : NULL;
}

static bool is_covered(const struct wal_segment *segment)
{
    FOR_EACH_PAIR (track, end, segment->ends) {
        if (*(uint64_t *)end > ((struct wal_track *)track)->settled_address)
            return false;
    }
    return true;
}

static bool may_go(const struct wal_catalog *catalog, struct wal_segment *segment,
                   const struct wal_retention *retention, int64_t now_ms)
{
    if (segment->flushed_ms == 0 && is_covered(segment))
        segment->flushed_ms = now_ms;
    if (segment->flushed_ms == 0)
        return false;
    if (catalog->size > retention->size_wanted)
        return true;
    /* Streams write their position again when it leaves the WAL, so a last segment of positions stays. */
    bool only_positions = segment->number == catalog->last_number && segment->message_count == 0;
    return !only_positions && now_ms - segment->flushed_ms >= retention->keep_ms;
}

static void release_tracks(struct wal_catalog *catalog, const struct wal_segment *segment)
{
    FOR_EACH_KEY (struct wal_track, track, segment->ends) {
        if (--track->segment_count == 0)
            g_hash_table_remove(catalog->tracks, track->source);
    }
}

void wal_catalog_expire(struct wal_catalog *catalog, const struct wal_retention *retention, int64_t now_ms,
                        GArray *numbers)
{
    catalog->unflushed_size = 0;
    for (size_t i = 0; i < catalog->segments->len;) {
        struct wal_segment *segment = segment_at(catalog, i);
        if (!may_go(catalog, segment, retention, now_ms)) {
            catalog->unflushed_size += segment->flushed_ms == 0 ? segment->size : 0;
            i++;
            continue;
        }
        g_array_append_val(numbers, segment->number);
        catalog->size -= segment->size;
        release_tracks(catalog, segment);
        g_ptr_array_remove_index(catalog->segments, i);
    }
}
