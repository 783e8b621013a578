#include "worker/engine/pending/batcher.h"

#include "worker/engine/pending/packed_target.h"

/* The targets that may share an op. */
struct group {
    struct delete_op model; /* first, so that a model can be looked up */
    struct batched_key *first, *last;
    struct group *next;
};

struct batched_key {
    struct packed_target packed;
    int64_t offset;
    struct group *group;
    struct batched_key *next; /* in its group */
};

struct batcher {
    struct budget *budget;
    size_t most_targets;
    struct arena scratch;
    GHashTable *groups;
    GHashTable *entries;
    GPtrArray *ranges;
    struct group *newest_group;
    struct group *last_used;
    size_t text_bytes;
};

static unsigned hash_group(const void *key)
{
    const struct delete_op *model = key;
    return (unsigned)model->slot * 2654435761U + g_direct_hash(model->tally) +
           (unsigned)model->delay_ms * 40503U + (model->detail.size > 0 ? text_key_hash(&model->detail) : 0);
}

static int equal_groups(const void *left_key, const void *right_key)
{
    const struct delete_op *left = left_key, *right = right_key;
    return left->slot == right->slot && left->tally == right->tally && left->kind == right->kind &&
           left->stage == right->stage && left->delay_ms == right->delay_ms &&
           text_equal(left->detail, right->detail);
}

static unsigned hash_entry(const void *key)
{
    const struct batched_key *entry = key;
    return text_key_hash(&entry->packed.key) + g_direct_hash(entry->group);
}

static int equal_entries(const void *left_key, const void *right_key)
{
    const struct batched_key *left = left_key, *right = right_key;
    return left->group == right->group && text_equal(left->packed.key, right->packed.key);
}

struct batcher *batcher_new(struct budget *budget, size_t most_targets_per_op)
{
    g_assert(most_targets_per_op <= OP_MOST_TARGETS);
    struct batcher *batcher = g_new(struct batcher, 1);
    *batcher = (struct batcher){.budget = budget,
                                .most_targets = most_targets_per_op,
                                .groups = g_hash_table_new(hash_group, equal_groups),
                                .entries = g_hash_table_new(hash_entry, equal_entries),
                                .ranges = g_ptr_array_new()};
    return batcher;
}

void batcher_free(struct batcher *batcher)
{
    g_assert(batcher->ranges->len == 0);
    g_hash_table_destroy(batcher->groups);
    g_hash_table_destroy(batcher->entries);
    g_ptr_array_free(batcher->ranges, TRUE);
    arena_free(&batcher->scratch);
    g_free(batcher);
}

static struct group *group_for(struct batcher *batcher, const struct delete_op *model)
{
    if (batcher->last_used && equal_groups(batcher->last_used, model))
        return batcher->last_used;
    struct group *group = g_hash_table_lookup(batcher->groups, model);
    if (!group) {
        group = arena_allocate(&batcher->scratch, sizeof *group);
        *group = (struct group){*model, .next = batcher->newest_group};
        group->model.count = 0;
        batcher->newest_group = group;
        batcher->text_bytes += model->detail.size;
        g_hash_table_add(batcher->groups, group);
    }
    return batcher->last_used = group;
}

void batcher_add(struct batcher *batcher, const struct delete_op *model, struct op_target target)
{
    /* Before dropping a duplicate: its message depends on the delete that stays. */
    GPtrArray *ranges = batcher->ranges;
    if (target.range && (ranges->len == 0 || ranges->pdata[ranges->len - 1] != target.range))
        g_ptr_array_add(ranges, pending_range_hold(target.range));

    struct group *group = group_for(batcher, model);
    if (model->changed_at_ms > 0 &&
        (group->model.changed_at_ms == 0 || model->changed_at_ms < group->model.changed_at_ms))
        group->model.changed_at_ms = model->changed_at_ms;
    struct batched_key *entry = arena_allocate(&batcher->scratch, sizeof *entry);
    uint64_t step = group->last ? (uint64_t)target.offset - (uint64_t)group->last->offset : 0;
    *entry =
        (struct batched_key){{target.key, target.range ? ranges->len : 0, step}, target.offset, group, NULL};
    if (!g_hash_table_add(batcher->entries, entry))
        return;
    *(group->last ? &group->last->next : &group->first) = entry;
    group->last = entry;
    group->model.count++;
    batcher->text_bytes += packed_target_size(entry->packed);
}

size_t batcher_count(const struct batcher *batcher)
{
    return g_hash_table_size(batcher->entries);
}

static size_t targets_per_op(const struct batcher *batcher, const struct group *group)
{
    return group->model.kind == OP_DELETE || group->model.kind == OP_LOOKUP ? batcher->most_targets : 1;
}

/* The unused ends of a batch's arrays. */
struct space {
    struct delete_op *ops;
    char *text;
};

static struct text keep_text(struct space *space, struct text text)
{
    if (text.size > 0)
        memcpy(space->text, text.data, text.size);
    space->text += text.size;
    return (struct text){space->text - text.size, text.size};
}

static void pack_group(const struct batcher *batcher, const struct group *group, struct op_batch *batch,
                       struct space *space, struct op_queue *into)
{
    struct text detail = keep_text(space, group->model.detail);
    for (const struct batched_key *entry = group->first; entry;) {
        struct delete_op *op = space->ops++;
        *op = group->model;
        op->batch = batch;
        op->detail = detail;
        op->count = op->key_bytes = 0;
        for (; entry && op->count < targets_per_op(batcher, group); entry = entry->next) {
            const struct packed_target *packed = &entry->packed;
            space->text = packed_target_write(*packed, space->text);
            if (op->count++ == 0)
                op->target = (struct op_target){{space->text - packed->key.size, packed->key.size},
                                                op_batch_range_of(batch, packed->range_number),
                                                entry->offset};
            op->key_bytes += packed->key.size;
        }
        op_queue_push(into, op);
    }
}

/* In one allocation of the exact size, since a batch may wait for minutes. */
static struct space make_room(const struct batcher *batcher, struct op_batch *batch)
{
    for (const struct group *group = batcher->newest_group; group; group = group->next)
        batch->open_ops += (group->model.count - 1) / targets_per_op(batcher, group) + 1;
    batch->range_count = batcher->ranges->len;
    struct space space;
    space.ops = arena_allocate(&batch->arena, batch->open_ops * sizeof(struct delete_op) +
                                                  batch->range_count * sizeof(struct pending_range *) +
                                                  batcher->text_bytes);
    batch->ranges = (struct pending_range **)(space.ops + batch->open_ops);
    space.text = (char *)(batch->ranges + batch->range_count);
    return space;
}

struct op_batch *batcher_seal(struct batcher *batcher, struct op_queue *into)
{
    if (!batcher->newest_group)
        return NULL;
    struct op_batch *batch = g_new(struct op_batch, 1);
    *batch = (struct op_batch){.budget = batcher->budget};
    struct space space = make_room(batcher, batch);
    for (size_t i = 0; i < batch->range_count; i++)
        batch->ranges[i] = batcher->ranges->pdata[i];
    for (const struct group *group = batcher->newest_group; group; group = group->next)
        pack_group(batcher, group, batch, &space, into);
    op_batch_charge(batch);
    batch->budget->open_ops += batch->open_ops;

    g_hash_table_remove_all(batcher->groups);
    g_hash_table_remove_all(batcher->entries);
    g_ptr_array_set_size(batcher->ranges, 0);
    arena_reset(&batcher->scratch);
    batcher->newest_group = batcher->last_used = NULL;
    batcher->text_bytes = 0;
    return batch;
}
