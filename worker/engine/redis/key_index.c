#include "worker/engine/redis/key_index.h"

enum {
    ENTRY_OVERHEAD = 80, /* a node of the tree, and malloc's share of both */
    LEAST_DOUBT_BYTES = 1024 * 1024,
};

enum entry_state {
    ENTRY_SEEN,     /* it existed after its last notice */
    ENTRY_DOUBTFUL, /* only these are in `doubtful` */
    ENTRY_CHECKED,  /* a check is under way */
    ENTRY_LEASED,   /* only these are in `leased` */
    ENTRY_BOUND,    /* not an entry: it sorts before the keys of its name */
};

struct entry {
    struct text key;
    GList link;
    unsigned root;
    uint16_t table; /* of its lease */
    uint8_t state;  /* an enum entry_state */
    char bytes[];
};

struct key_index {
    struct arena arena;
    struct index_root *roots;
    size_t root_count;
    GTree *entries;
    GQueue doubtful; /* the oldest notice first */
    GQueue leased;
    size_t bytes, doubtful_bytes, most_bytes;
};

static int compare_entries(const void *left_key, const void *right_key, void *unused)
{
    (void)unused;
    const struct entry *left = left_key, *right = right_key;
    int order = key_name_compare(key_name_of(left->key), key_name_of(right->key));
    if (order != 0)
        return order;
    if (left->state == ENTRY_BOUND || right->state == ENTRY_BOUND)
        return left->state == ENTRY_BOUND ? -1 : 1;
    return memcmp(left->key.data, right->key.data, left->key.size); /* Java's length */
}

static int compare_roots(const void *left, const void *right)
{
    return key_name_compare(((const struct index_root *)left)->name,
                            ((const struct index_root *)right)->name);
}

static struct index_root *root_of(const struct key_index *index, struct key_name name)
{
    for (size_t i = 0; i < index->root_count; i++) {
        if (prefix_covers(index->roots[i].name, name))
            return &index->roots[i];
    }
    return NULL;
}

struct key_index *key_index_new(const struct key_name *roots, size_t count, size_t most_bytes)
{
    struct key_index *index = g_new(struct key_index, 1);
    *index = (struct key_index){.entries = g_tree_new_full(compare_entries, NULL, g_free, NULL),
                                .most_bytes = most_bytes};
    index->roots = ARENA_NEW(&index->arena, struct index_root, count);
    for (size_t i = 0; i < count; i++)
        index->roots[i] =
            (struct index_root){.name = {roots[i].is_java, arena_copy(&index->arena, roots[i].text)}};
    qsort(index->roots, count, sizeof *index->roots, compare_roots);
    for (size_t i = 0; i < count; i++) {
        if (!root_of(index, index->roots[i].name))
            index->roots[index->root_count++] = index->roots[i];
    }
    return index;
}

void key_index_free(struct key_index *index)
{
    if (!index)
        return;
    g_tree_destroy(index->entries);
    arena_free(&index->arena);
    g_free(index);
}

bool key_index_has_same_roots(const struct key_index *left, const struct key_index *right)
{
    bool are_same = left->root_count == right->root_count;
    for (size_t i = 0; are_same && i < left->root_count; i++)
        are_same = compare_roots(&left->roots[i], &right->roots[i]) == 0;
    return are_same;
}

struct index_summary key_index_summary(const struct key_index *index)
{
    return (struct index_summary){index->roots, index->root_count, (size_t)g_tree_nnodes(index->entries),
                                  index->bytes};
}

const struct index_root *key_index_find_root(const struct key_index *index, enum root_state state)
{
    for (size_t i = 0; i < index->root_count; i++) {
        if (index->roots[i].state == state)
            return &index->roots[i];
    }
    return NULL;
}

static void move_roots(struct key_index *index, enum root_state from, enum root_state to)
{
    for (size_t i = 0; i < index->root_count; i++) {
        if (index->roots[i].state == from)
            index->roots[i].state = to;
    }
}

static size_t bytes_of(const struct entry *entry)
{
    return sizeof *entry + entry->key.size + ENTRY_OVERHEAD;
}

static void set_state(struct key_index *index, struct entry *entry, enum entry_state state)
{
    if (entry->state == ENTRY_DOUBTFUL) {
        g_queue_unlink(&index->doubtful, &entry->link);
        index->doubtful_bytes -= bytes_of(entry);
    } else if (entry->state == ENTRY_LEASED) {
        g_queue_unlink(&index->leased, &entry->link);
    }
    entry->state = state;
    if (state == ENTRY_DOUBTFUL) {
        g_queue_push_tail_link(&index->doubtful, &entry->link);
        index->doubtful_bytes += bytes_of(entry);
    } else if (state == ENTRY_LEASED) {
        g_queue_push_tail_link(&index->leased, &entry->link);
    }
}

static void remove_entry(struct key_index *index, struct entry *entry)
{
    set_state(index, entry, ENTRY_SEEN);
    index->bytes -= bytes_of(entry);
    index->roots[entry->root].bytes -= bytes_of(entry);
    g_tree_remove(index->entries, entry);
}

/* An incomplete root serves nothing yet, and its size so far doesn't say how much it needs. */
static bool is_dropped_before(const struct index_root *root, const struct index_root *other)
{
    bool is_partial = root->state != ROOT_COMPLETE && root->bytes > 0;
    bool is_other_partial = other->state != ROOT_COMPLETE && other->bytes > 0;
    return is_partial != is_other_partial ? is_partial : root->bytes > other->bytes;
}

static void drop_root(struct key_index *index)
{
    unsigned chosen = 0;
    for (unsigned i = 1; i < index->root_count; i++)
        chosen = is_dropped_before(&index->roots[i], &index->roots[chosen]) ? i : chosen;
    index->roots[chosen].state = ROOT_DROPPED;
    g_autoptr(GPtrArray) doomed = g_ptr_array_new();
    for (GTreeNode *node = g_tree_node_first(index->entries); node; node = g_tree_node_next(node)) {
        if (((const struct entry *)g_tree_node_key(node))->root == chosen)
            g_ptr_array_add(doomed, g_tree_node_key(node));
    }
    for (unsigned i = 0; i < doomed->len; i++)
        remove_entry(index, doomed->pdata[i]);
}

static struct entry *find_entry(const struct key_index *index, struct text key)
{
    return g_tree_lookup(index->entries, &(struct entry){.key = key});
}

static bool add(struct key_index *index, struct text key, enum entry_state state, int table)
{
    struct index_root *root = root_of(index, key_name_of(key));
    if (!root || root->state == ROOT_DROPPED)
        return false;
    struct entry *entry = find_entry(index, key);
    if (entry) {
        /* A scan's reply can be older than a notice that came before it, and a lease outlasts both. */
        if (state == ENTRY_LEASED)
            entry->table = (uint16_t)table;
        if (state != ENTRY_SEEN && entry->state != ENTRY_LEASED)
            set_state(index, entry, state);
        return true;
    }
    entry = g_malloc(sizeof *entry + key.size);
    *entry = (struct entry){{entry->bytes, key.size},
                            {.data = entry},
                            (unsigned)(root - index->roots),
                            (uint16_t)table,
                            ENTRY_SEEN};
    memcpy(entry->bytes, key.data, key.size);
    g_tree_insert(index->entries, entry, entry);
    set_state(index, entry, state);
    index->bytes += bytes_of(entry);
    root->bytes += bytes_of(entry);
    while (index->bytes > index->most_bytes)
        drop_root(index);
    return true;
}

void key_index_add_noticed(struct key_index *index, struct text key)
{
    add(index, key, ENTRY_DOUBTFUL, 0);
}

void key_index_add_scanned(struct key_index *index, struct text key)
{
    add(index, key, ENTRY_SEEN, 0);
}

bool key_index_add_leased(struct key_index *index, struct text key, int table)
{
    return add(index, key, ENTRY_LEASED, table);
}

void key_index_forget_leases(struct key_index *index, const struct slot_set *tables)
{
    for (GList *link = index->leased.head, *next; link; link = next) {
        struct entry *entry = link->data;
        next = link->next;
        if (slot_set_has(tables, entry->table))
            set_state(index, entry, ENTRY_DOUBTFUL);
    }
}

void key_index_clear(struct key_index *index)
{
    g_tree_remove_all(index->entries);
    g_queue_init(&index->doubtful);
    g_queue_init(&index->leased);
    index->bytes = index->doubtful_bytes = 0;
    for (size_t i = 0; i < index->root_count; i++)
        index->roots[i].bytes = 0;
    move_roots(index, ROOT_SCANNING, ROOT_UNSCANNED);
    move_roots(index, ROOT_COMPLETE, ROOT_UNSCANNED);
}

void key_index_readmit(struct key_index *index)
{
    move_roots(index, ROOT_DROPPED, ROOT_UNSCANNED);
}

struct key_name key_index_shared_start(const struct key_index *index)
{
    /* They are in order. */
    return key_name_shared_start(index->roots[0].name, index->roots[index->root_count - 1].name);
}

struct key_name key_index_begin_scan(struct key_index *index)
{
    struct key_name common = key_index_find_root(index, ROOT_UNSCANNED)->name;
    for (size_t i = 0; i < index->root_count; i++) {
        if (index->roots[i].state == ROOT_UNSCANNED)
            common = key_name_shared_start(common, index->roots[i].name);
    }
    move_roots(index, ROOT_UNSCANNED, ROOT_SCANNING);
    return common;
}

void key_index_end_scan(struct key_index *index)
{
    move_roots(index, ROOT_SCANNING, ROOT_COMPLETE);
}

bool key_index_serves(const struct key_index *index, struct key_name prefix)
{
    const struct index_root *root = root_of(index, prefix);
    return root && root->state == ROOT_COMPLETE;
}

bool key_index_take(struct key_index *index, struct text prefix, struct text after, size_t most, GArray *keys,
                    struct arena *arena)
{
    const struct key_name start = key_name_of(prefix);
    const struct entry bound = {.key = after.data ? after : prefix,
                                .state = after.data ? ENTRY_SEEN : ENTRY_BOUND};
    unsigned first = keys->len;
    bool has_more = false;
    for (GTreeNode *node = g_tree_upper_bound(index->entries, &bound); node && !has_more;
         node = g_tree_node_next(node)) {
        struct text key = ((const struct entry *)g_tree_node_key(node))->key;
        if (!key_name_starts_with(key_name_of(key), start))
            break;
        if (!prefix_covers(start, key_name_of(key)))
            continue;
        has_more = keys->len - first == most;
        if (!has_more) {
            key = arena_copy(arena, key);
            g_array_append_val(keys, key);
        }
    }
    for (unsigned i = first; i < keys->len; i++)
        remove_entry(index, find_entry(index, g_array_index(keys, struct text, i)));
    return has_more;
}

bool key_index_wants_checks(const struct key_index *index)
{
    size_t seen_bytes = index->bytes - index->doubtful_bytes, free_bytes = index->most_bytes - index->bytes;
    return index->doubtful_bytes > MIN(MAX(seen_bytes, LEAST_DOUBT_BYTES), free_bytes / 4);
}

struct text key_index_begin_check(struct key_index *index, struct arena *arena)
{
    struct entry *entry = g_queue_peek_head(&index->doubtful);
    if (!entry)
        return (struct text){0};
    set_state(index, entry, ENTRY_CHECKED);
    return arena_copy(arena, entry->key);
}

bool key_index_end_check(struct key_index *index, struct text key, bool is_gone)
{
    struct entry *entry = find_entry(index, key);
    if (!entry || entry->state != ENTRY_CHECKED)
        return false;
    if (is_gone)
        remove_entry(index, entry);
    else
        set_state(index, entry, ENTRY_SEEN);
    return is_gone;
}
