#include "worker/write_behind/plan.h"

void plan_init(struct plan *plan)
{
    *plan = (struct plan){
        .entries = g_array_new(false, false, sizeof(struct plan_entry)),
        .sources = g_ptr_array_new(),
        .checkpoints = g_array_sized_new(false, false, sizeof(struct checkpoint), 1),
        .writes = g_array_sized_new(false, false, sizeof(struct write_record), 1),
        .index_of_source = g_hash_table_new(NULL, NULL),
    };
}

void plan_clear(struct plan *plan)
{
    g_array_unref(plan->entries);
    g_ptr_array_unref(plan->sources);
    g_array_unref(plan->checkpoints);
    g_array_unref(plan->writes);
    g_hash_table_destroy(plan->index_of_source);
    arena_free(&plan->arena);
}

size_t plan_add_source(struct plan *plan, struct source *source)
{
    void *index = NULL;
    if (g_hash_table_lookup_extended(plan->index_of_source, source, NULL, &index))
        return GPOINTER_TO_SIZE(index);
    const struct checkpoint checkpoint = {source->name, source->checkpoint};
    g_hash_table_insert(plan->index_of_source, source, GSIZE_TO_POINTER(plan->sources->len));
    g_ptr_array_add(plan->sources, source);
    g_array_append_val(plan->checkpoints, checkpoint);
    return plan->sources->len - 1;
}

void plan_add(struct plan *plan, struct source *source, const struct wal_record *record, uint64_t start,
              uint64_t end)
{
    struct plan_entry entry = {.source = source,
                               .checkpoint = plan_add_source(plan, source),
                               .record = *record,
                               .start = start,
                               .end = end,
                               .first_write = SIZE_MAX};
    const struct text body = {(const char *)record->body, record->body_size};
    entry.record.source = source->name;
    entry.record.body = (const uint8_t *)arena_copy(&plan->arena, body).data;
    g_array_append_val(plan->entries, entry);
    plan->message_count += record->message_count;
    plan->size += record->body_size + sizeof entry;
}

/* Returns whether the whole record fitted. */
static bool take_messages(struct plan *plan, const struct plan_entry *entry, size_t offset, size_t limit,
                          struct position *checkpoint)
{
    uint32_t epoch = MAX(checkpoint->epoch, entry->record.after.epoch);
    struct source_message message;
    while (wal_format_next_message(&entry->record, &offset, &message)) {
        char place[POSITION_TEXT_SIZE];
        const struct write_record write = {
            entry->source->name,
            arena_copy(&plan->arena, source_spell_message(entry->source->kind, &message, place)),
            message.timestamp_ms,
            .message = {message.bytes, message.length}};
        g_array_append_val(plan->writes, write);
        if (plan->writes->len == limit && offset < entry->record.body_size) {
            *checkpoint = position_after(&message, epoch);
            return false;
        }
    }
    *checkpoint = entry->record.after;
    checkpoint->epoch = epoch;
    return true;
}

void plan_make(struct plan *plan, size_t limit)
{
    while (plan->finished_count < plan->entries->len && plan->writes->len < limit) {
        struct plan_entry *entry = plan_entry_at(plan, plan->finished_count);
        struct position *checkpoint = &plan_checkpoints(plan)[entry->checkpoint].position;
        size_t first = 0;
        entry->first_write = plan->writes->len;
        entry->verdict = follow_record(&entry->record, checkpoint, &first);
        if (entry->verdict == FOLLOW_NEXT && !take_messages(plan, entry, first, limit, checkpoint))
            return;
        plan->finished_count++;
    }
}

uint64_t plan_start_of_source(const struct plan *plan, const struct source *source)
{
    size_t index = 0;
    while (plan_entry_at(plan, index)->source != source)
        index++;
    return plan_entry_at(plan, index)->start;
}

const struct plan_entry *plan_entry_of_write(const struct plan *plan, size_t write)
{
    size_t index = 0;
    while (index + 1 < plan->entries->len && plan_entry_at(plan, index + 1)->first_write <= write)
        index++;
    return plan_entry_at(plan, index);
}
