/* Takes the place of worker/write_behind/wal/wal.c and cursor.c. A crash loses the records that wait for a
 * sync.
 */
#include "tests/simulation/writes/disks.h"

#include "tests/simulation/instances.h"
#include "worker/write_behind/wal/cursor.h"

struct kept_record {
    struct wal_record record;
    uint64_t start, end;
};

static struct disk {
    GPtrArray *records;
    unsigned expired; /* the count of those that are gone */
    struct wal *user;
    bool was_written[MOST_MESSAGES];
} disks[INSTANCES];

struct wal {
    struct wal_options options;
    struct disk *disk;
    GQueue waiting;
    uint64_t written, appended;
    uint64_t settled[SOURCES];
    struct alarm sync;
};

static bool was_contested[MOST_MESSAGES];
static bool do_records_expire;

void disks_begin(bool expires)
{
    do_records_expire = expires;
    memset(was_contested, 0, sizeof was_contested);
    for (size_t i = 0; i < INSTANCES; i++)
        disks[i] = (struct disk){.records = g_ptr_array_new()};
}

void disks_end(void)
{
    for (size_t i = 0; i < INSTANCES; i++)
        g_ptr_array_unref(disks[i].records);
}

bool disk_had_message(int instance, int number)
{
    return disks[instance].was_written[number];
}

bool disks_had_contested(int number)
{
    return was_contested[number];
}

struct write_state *disk_user(int instance)
{
    return disks[instance].user ? disks[instance].user->options.context : NULL;
}

static void write_waiting(struct wal *wal)
{
    for (struct kept_record *kept; !this_process->is_dead && (kept = g_queue_pop_head(&wal->waiting));) {
        trace("writes to its WAL of %s: " POSITION_FORMAT " to " POSITION_FORMAT ", %u messages",
              kept->record.source, POSITION_PARTS(kept->record.before), POSITION_PARTS(kept->record.after),
              kept->record.message_count);
        g_ptr_array_add(wal->disk->records, kept);
        wal->written = kept->end;
        struct source_message message;
        for (size_t offset = 0; wal_format_next_message(&kept->record, &offset, &message);) {
            int number = write_record_number(&(struct write_record){.message.data = message.bytes});
            wal->disk->was_written[number] = true;
            was_contested[number] |= kept->record.is_contested;
        }
    }
}

static void on_sync(void *context)
{
    struct wal *wal = context;
    write_waiting(wal);
    wal->options.on_written(wal->options.context);
}

static const struct kept_record *record_at(const struct wal *wal, unsigned index)
{
    return index < wal->disk->records->len ? wal->disk->records->pdata[index] : NULL;
}

struct wal *wal_open(const struct wal_options *options, struct error *error)
{
    (void)error;
    struct wal *wal = g_new(struct wal, 1);
    *wal = (struct wal){
        .options = *options, .disk = &disks[options->path[0] - '0'], .sync = alarm_make(on_sync, wal)};
    const struct kept_record *last = record_at(wal, wal->disk->records->len - 1);
    wal->written = wal->appended = last ? last->end : 0;
    wal->disk->user = wal;
    return wal;
}

void wal_close(struct wal *wal)
{
    write_waiting(wal);
    alarm_cancel(&wal->sync);
    g_queue_clear(&wal->waiting);
    wal->disk->user = NULL;
    g_free(wal);
}

/* The source's last record on disk, if any. */
static const struct wal_record *find_tail(const struct wal *wal, const char *source, uint64_t *message_count)
{
    const struct wal_record *tail = NULL;
    const struct kept_record *kept;
    for (unsigned i = wal->disk->expired; (kept = record_at(wal, i)); i++) {
        if (strcmp(kept->record.source, source) == 0) {
            tail = &kept->record;
            *message_count += tail->message_count;
        }
    }
    return tail;
}

void wal_each_source(struct wal *wal,
                     void (*visit)(void *context, const char *source, const struct position *tail,
                                   uint64_t message_count),
                     void *context)
{
    const struct kept_record *kept;
    for (unsigned i = wal->disk->expired; (kept = record_at(wal, i)); i++) {
        uint64_t count = 0;
        if (find_tail(wal, kept->record.source, &count) == &kept->record)
            visit(context, kept->record.source, &kept->record.after, count);
    }
}

bool wal_ends_at(struct wal *wal, const char *source, const struct position *position)
{
    uint64_t count = 0;
    const struct wal_record *tail = find_tail(wal, source, &count);
    return tail && position_agrees(&tail->after, position);
}

bool wal_has_source(struct wal *wal, const char *source)
{
    uint64_t count = 0;
    return find_tail(wal, source, &count);
}

bool wal_has_room(struct wal *wal)
{
    (void)wal;
    return true;
}

bool wal_is_full(struct wal *wal)
{
    (void)wal;
    return false;
}

uint64_t wal_append(struct wal *wal, const struct wal_record *record)
{
    struct kept_record *kept = ARENA_NEW(&schedule_arena, struct kept_record, 1);
    *kept = (struct kept_record){*record, wal->appended, wal->appended + wal_format_record_size(record)};
    kept->record.source = arena_copy(&schedule_arena, text_from(record->source)).data;
    kept->record.body = (const uint8_t *)arena_copy(
                            &schedule_arena, (struct text){(const char *)record->body, record->body_size})
                            .data;
    g_queue_push_tail(&wal->waiting, kept);
    alarm_set(&wal->sync, chance(5) ? pick(300) : pick(10));
    return wal->appended = kept->end;
}

void wal_settle(struct wal *wal, const char *source, uint64_t address)
{
    wal->settled[source_index(source)] = address;
    if (!do_records_expire || wal->options.replay_only || this_process->is_dead || chance(70))
        return;
    for (const struct kept_record *kept; (kept = record_at(wal, wal->disk->expired)) &&
                                         kept->end <= wal->settled[source_index(kept->record.source)];)
        wal->disk->expired++;
    trace("has dropped the first %u records of its WAL", wal->disk->expired);
}

void wal_release(struct wal *wal, size_t reader, uint64_t address)
{
    (void)wal, (void)reader, (void)address;
}

uint64_t wal_written(struct wal *wal)
{
    return wal->written;
}

struct wal_status wal_status(struct wal *wal)
{
    return (struct wal_status){.written = wal->written, .appended = wal->appended};
}

void wal_cursor_init(struct wal_cursor *cursor, struct wal *wal)
{
    *cursor = (struct wal_cursor){.wal = wal};
}

void wal_cursor_release(struct wal_cursor *cursor)
{
    (void)cursor;
}

/* The cursor's `number` is the index after the last record that it gave. */
const struct wal_record *wal_cursor_next(struct wal_cursor *cursor)
{
    const struct wal *wal = cursor->wal;
    const struct kept_record *kept = record_at(wal, (unsigned)cursor->number - 1);
    cursor->number = MAX(kept && kept->end <= cursor->address ? cursor->number : 0, wal->disk->expired);
    while ((kept = record_at(wal, (unsigned)cursor->number)) && kept->end <= cursor->address)
        cursor->number++;
    cursor->address = kept ? kept->end : wal->written;
    if (!kept)
        return NULL;
    cursor->number++;
    cursor->start = kept->start;
    return &kept->record;
}

bool wal_cursor_load_body(struct wal_cursor *cursor)
{
    (void)cursor;
    return true;
}
