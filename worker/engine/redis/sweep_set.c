#include "worker/engine/redis/sweep_set.h"

#include "worker/rules/prefix.h"
#include "worker/rules/sparing.h"

/* A compiled expression takes many times the memory of a waiting sweep. */
enum { MOST_SHAPES = 100 * 1000, MOST_EXPRESSIONS = 4096, MOST_EXPRESSION_BYTES = 1024 * 1024 };

/* MySQL is asked about a key once for each child table that may give it, and each hundred or so renamed
 * parents. */
enum { MOST_QUESTIONS_PER_KEY = 8 };

/* One distinct sweep. */
struct shape {
    struct sweep_share share;
    struct key_name prefix;  /* of a pattern, its literal start, unescaped */
    GRegex *sure, *possible; /* a prefix needs neither */
    struct shape *next;      /* with the same prefix */
};

struct shape_table {
    GHashTable *shapes; /* by the text of the prefix */
    GArray *lengths;    /* the distinct sizes of those */
};

struct sweep_set {
    struct arena arena;
    struct op_queue ops;
    struct shape_table tables[2]; /* by is_java */
    size_t shape_count;
    size_t expression_count, expression_bytes;
    struct key_name common_prefix;
    struct text pattern;
};

static struct shape read_shape(const struct delete_op *op, struct arena *arena)
{
    struct text pattern = op->target.key;
    if (op->kind == OP_PREFIX)
        return (struct shape){.share.sweep = op, .prefix = key_name_of(pattern)};
    char *prefix = arena_allocate(arena, pattern.size);
    size_t size = 0, at = 0;
    while (at < pattern.size && pattern.data[at] != '*' && pattern.data[at] != '?' &&
           pattern.data[at] != '[') {
        at += pattern.data[at] == '\\' && at + 1 < pattern.size;
        prefix[size++] = pattern.data[at++];
    }
    return (struct shape){.share.sweep = op, .prefix.text = {prefix, size}};
}

bool sweep_is_same(const struct delete_op *left, const struct delete_op *right)
{
    return left->kind == right->kind && text_equal(left->target.key, right->target.key) &&
           text_equal(left->detail, right->detail);
}

static void note_prefix(struct sweep_set *set, struct key_name prefix)
{
    set->common_prefix = set->shape_count++ == 0 ? prefix : key_name_shared_start(set->common_prefix, prefix);
    GArray *lengths = set->tables[prefix.is_java].lengths;
    for (unsigned i = 0; i < lengths->len; i++) {
        if (g_array_index(lengths, size_t, i) == prefix.text.size)
            return;
    }
    g_array_append_val(lengths, prefix.text.size);
}

static GRegex *compile(struct sweep_set *set, struct text expression)
{
    if (expression.size == 0)
        return NULL;
    GRegex *regex =
        g_regex_new(arena_copy(&set->arena, expression).data, G_REGEX_RAW | G_REGEX_OPTIMIZE, 0, NULL);
    g_assert(regex);
    ARENA_ADOPT(&set->arena, regex, g_regex_unref);
    set->expression_bytes += expression.size;
    return regex;
}

/* Whether both ask MySQL about their keys, and differ only in the question. */
static bool finds_same_keys(const struct delete_op *left, const struct delete_op *right)
{
    const struct text ours = sweep_terms_of(left->detail).sparing,
                      theirs = sweep_terms_of(right->detail).sparing;
    if (ours.size == 0 || theirs.size == 0)
        return false;
    size_t before = (size_t)(ours.data - left->detail.data), after = left->detail.size - before - ours.size;
    return text_equal(left->target.key, right->target.key) &&
           right->detail.size == before + theirs.size + after && theirs.data == right->detail.data + before &&
           memcmp(left->detail.data, right->detail.data, before) == 0 &&
           memcmp(ours.data + ours.size, theirs.data + theirs.size, after) == 0;
}

/* Whether the known shapes do this sweep's work. If too many ask about its keys, the first of them stops
 * sparing, and the others go. */
static bool merge_sweep(struct sweep_set *set, struct shape *known, const struct delete_op *sweep)
{
    struct shape *first = NULL;
    size_t count = 0;
    for (; known; known = known->next) {
        bool is_alike = finds_same_keys(known->share.sweep, sweep);
        if (sweep_is_same(known->share.sweep, sweep) || (is_alike && known->share.sparing.size == 0))
            return true;
        if (is_alike &&
            sparing_merge(&known->share.sparing, sweep_terms_of(sweep->detail).sparing, &set->arena))
            return true;
        if (is_alike && count++ == 0)
            first = known;
    }
    if (count < MOST_QUESTIONS_PER_KEY)
        return false;
    first->share.sparing = TEXT("");
    for (known = first; known; known = known->next) {
        while (known->next && finds_same_keys(known->next->share.sweep, sweep))
            known->next = known->next->next;
    }
    return true;
}

static void add_shape(struct sweep_set *set, struct shape model)
{
    GHashTable *shapes = set->tables[model.prefix.is_java].shapes;
    model.next = g_hash_table_lookup(shapes, &model.prefix.text);
    if (merge_sweep(set, model.next, model.share.sweep))
        return;
    struct sweep_terms terms = sweep_terms_of(model.share.sweep->detail);
    model.sure = compile(set, terms.sure);
    set->expression_count += model.sure != NULL;
    model.possible = compile(set, terms.possible);
    model.share.fields = compile(set, terms.fields);
    model.share.possible_fields = compile(set, terms.possible_fields);
    model.share.hash_field = terms.hash_field;
    model.share.sparing = terms.sparing;
    model.share.keys = model.sure;
    struct shape *shape = arena_allocate(&set->arena, sizeof *shape);
    *shape = model;
    g_hash_table_replace(shapes, &shape->prefix.text, shape);
    note_prefix(set, shape->prefix);
}

struct sweep_set *sweep_set_take(struct op_queue *waiting)
{
    struct sweep_set *set = g_new0(struct sweep_set, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(set->tables); i++)
        set->tables[i] = (struct shape_table){
            ARENA_ADOPT(&set->arena, g_hash_table_new(text_key_hash, text_key_equal), g_hash_table_destroy),
            ARENA_ADOPT(&set->arena, g_array_new(FALSE, FALSE, sizeof(size_t)), g_array_unref)};
    while (waiting->head && set->shape_count < MOST_SHAPES && set->expression_count < MOST_EXPRESSIONS &&
           set->expression_bytes < MOST_EXPRESSION_BYTES) {
        struct delete_op *op = op_queue_pop(waiting);
        op_queue_push(&set->ops, op);
        add_shape(set, read_shape(op, &set->arena));
    }
    set->pattern = set->shape_count == 1 && set->ops.head->kind == OP_SWEEP
                       ? set->ops.head->target.key
                       : prefix_pattern(set->common_prefix, &set->arena);
    return set;
}

void sweep_set_free(struct sweep_set *set, struct op_queue *into)
{
    op_queue_move(into, &set->ops);
    arena_free(&set->arena);
    g_free(set);
}

struct text sweep_set_pattern(const struct sweep_set *set)
{
    return set->pattern;
}

bool sweep_set_has_only_prefixes(const struct sweep_set *set)
{
    const struct delete_op *op = set->ops.head;
    while (op && op->kind == OP_PREFIX)
        op = op->next;
    return !op;
}

/* `gave_up` is set if the key was too much for the expression. */
static bool matches(const GRegex *regex, struct text key, bool *gave_up)
{
    g_autoptr(GError) failure = NULL;
    bool is_match = regex && g_regex_match_full(regex, key.data, (gssize)key.size, 0, 0, NULL, &failure);
    *gave_up |= failure != NULL;
    return is_match;
}

bool sweep_share_has_field(const struct sweep_share *share, struct text field)
{
    bool gave_up = false;
    return matches(share->fields, field, &gave_up) || gave_up;
}

bool sweep_share_may_have_field(const struct sweep_share *share, struct text field)
{
    bool gave_up = false;
    return matches(share->possible_fields, field, &gave_up) || gave_up;
}

const struct delete_op *
sweep_set_match(const struct sweep_set *set, struct text key,
                void (*take)(void *context, const struct sweep_share *share, struct text key), void *context)
{
    const struct delete_op *possible = NULL;
    bool is_taken = false;
    const struct key_name name = key_name_of(key);
    size_t plain_count = set->tables[false].lengths->len;
    for (size_t i = 0; i < plain_count + (name.is_java ? set->tables[true].lengths->len : 0); i++) {
        bool is_java = i >= plain_count;
        const struct shape_table *table = &set->tables[is_java];
        struct text whole = is_java ? name.text : key;
        struct text prefix = {whole.data,
                              g_array_index(table->lengths, size_t, is_java ? i - plain_count : i)};
        const struct shape *shape =
            prefix.size <= whole.size ? g_hash_table_lookup(table->shapes, &prefix) : NULL;
        for (; shape; shape = shape->next) {
            bool gave_up = false;
            if (shape->sure ? matches(shape->sure, key, &gave_up) : prefix_covers(shape->prefix, name)) {
                take(context, &shape->share, key);
                is_taken = true;
                if (!shape->share.fields && !shape->share.hash_field.data && shape->share.sparing.size == 0)
                    return NULL;
            } else if (matches(shape->possible, key, &gave_up) || gave_up) {
                possible = shape->share.sweep;
            }
        }
    }
    return is_taken ? NULL : possible;
}
