#include "worker/write_behind/kafka/fork.h"

#include <stdlib.h>

struct read_message {
    int64_t offset;
    uint64_t fingerprint;
};

static const struct read_message *message_at(const struct read_messages *read, size_t index)
{
    return &g_array_index(read->all, struct read_message, index);
}

static int compare_offsets(const void *left, const void *right)
{
    int64_t a = ((const struct read_message *)left)->offset, b = ((const struct read_message *)right)->offset;
    return (a > b) - (a < b);
}

bool read_messages_has(const struct read_messages *read, struct log_position position)
{
    const struct read_message wanted = {log_position_last_offset(position), position.fingerprint};
    const struct read_message *found =
        read->all->len > 0 ? bsearch(&wanted, read->all->data, read->all->len, sizeof wanted, compare_offsets)
                           : NULL;
    return found && found->fingerprint == wanted.fingerprint;
}

void read_messages_init(struct read_messages *read, int64_t below, size_t most)
{
    *read = (struct read_messages){
        .all = g_array_new(false, false, sizeof(struct read_message)), .below = below, .most = most};
}

void read_messages_clear(struct read_messages *read)
{
    g_array_unref(read->all);
}

static void add_last_message(struct read_messages *read, struct log_position position)
{
    const struct read_message message = {log_position_last_offset(position), position.fingerprint};
    if (message.offset >= read->below)
        return;
    g_array_append_val(read->all, message);
    if (read->all->len > 2 * read->most) {
        g_array_remove_range(read->all, 0, (unsigned)read->most);
        read->from = message_at(read, 0)->offset;
        read->is_cut = true;
    }
}

static void drop_from(struct read_messages *read, int64_t offset)
{
    unsigned count = read->all->len;
    while (count > 0 && message_at(read, count - 1)->offset >= offset)
        count--;
    g_array_set_size(read->all, count);
    read->from = MIN(read->from, offset);
}

/* A reader goes on from where it was, goes back to a checkpoint, or comes after another instance. */
static void move_to(struct read_messages *read, const struct position *place)
{
    const struct log_position position = log_position_of(place);
    if ((read->tail.known && position_agrees(&read->tail, place)) || read_messages_has(read, position)) {
        drop_from(read, position.offset);
        return;
    }
    g_array_set_size(read->all, 0);
    read->from = position.fingerprint != 0 ? log_position_last_offset(position) : position.offset;
    if (position.fingerprint != 0)
        add_last_message(read, position);
}

void read_messages_add(struct read_messages *read, const struct wal_record *record)
{
    move_to(read, record->before.known ? &record->before : &record->after);
    if (record->after.epoch != record->before.epoch)
        drop_from(read, (int64_t)record->after.major);
    struct source_message message;
    for (size_t next = 0; wal_format_next_message(record, &next, &message);) {
        const struct position after = position_after(&message, record->after.epoch);
        add_last_message(read, log_position_of(&after));
    }
    read->tail = record->after;
}

void read_messages_end(struct read_messages *read, const struct position *head)
{
    move_to(read, head);
}

int64_t fork_search_begin(struct fork_search *search, const struct read_messages *read, int64_t head,
                          int64_t first)
{
    *search = (struct fork_search){.read = read, .head = head, .has_base = first >= read->from};
    return MAX(first, read->from);
}

/* A message that was read and is now missing proves nothing, since compaction removes messages too. */
enum fork_verdict fork_search_on_message(struct fork_search *search, struct log_position after)
{
    if (after.offset <= search->head && after.offset > search->read->below)
        return FORK_EARLIER;
    if (read_messages_has(search->read, after)) {
        search->has_base = true;
        search->shared = after;
        return FORK_UNDECIDED;
    }
    if (!search->has_base)
        return FORK_EARLIER;
    return after.offset > search->head ? FORK_NONE : FORK_FOUND;
}

enum fork_verdict fork_search_on_end(const struct fork_search *search, int64_t end)
{
    if (!search->has_base)
        return FORK_EARLIER;
    return end < search->head ? FORK_SHORT : FORK_NONE;
}
