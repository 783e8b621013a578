#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/redis/map.h"
#include "worker/engine/redis/key_index.h"

/* The index against a model of Redis, whose notices, replies and scans are all late by random amounts. */

enum { SEEDS = 300, STEPS = 1500, LISTS = 6, PAGES = 12, KEYS = LISTS * PAGES, NONE = -1 };

/* Java's length, which sorts first, varies within a list. Lists 4 and 5 are under no root. */
static const struct {
    const char *prefix;
    enum key_encoding encoding;
} lists[LISTS] = {{"c:1:", KEY_ENCODING_PLAIN},   {"c:12:", KEY_ENCODING_PLAIN},
                  {"c:1:", KEY_ENCODING_JAVA},    {"c:2:", KEY_ENCODING_JAVA},
                  {"other:", KEY_ENCODING_PLAIN}, {TAG_KEY_PREFIX, KEY_ENCODING_PLAIN}};
enum { INDEXED_LISTS = 4 };

struct model {
    GRand *random;
    struct arena arena;
    struct key_index *index;
    size_t most_bytes;
    struct text keys[KEYS], prefixes[LISTS];
    bool exists[KEYS];
    GQueue notices, deletes; /* of key numbers, on their way */
    int checked;             /* the key of the check under way */
    enum { CHECK_SENT, CHECK_GONE, CHECK_THERE } check;
    int cursor, scanned; /* the next key to scan, and one in a reply on its way */
    unsigned served, dropped, shed;
};

static struct text encoded(struct model *model, int list, const char *rest)
{
    struct text text = text_from(arena_format(&model->arena, "%s%s", lists[list].prefix, rest));
    struct error error;
    assert_true(key_encode(lists[list].encoding, &text, &model->arena, &error));
    return text;
}

static int number_of(const struct model *model, struct text key)
{
    int number = 0;
    while (!text_equal(model->keys[number], key))
        assert_true(++number < KEYS);
    return number;
}

static int below(struct model *model, int limit)
{
    return g_rand_int_range(model->random, 0, limit);
}

static void write_key(struct model *model, int key, bool exists)
{
    if (exists || model->exists[key])
        g_queue_push_tail(&model->notices, GINT_TO_POINTER(key));
    model->exists[key] = exists;
}

static void deliver_notice(struct model *model)
{
    if (model->notices.head)
        key_index_add_noticed(model->index, model->keys[GPOINTER_TO_INT(g_queue_pop_head(&model->notices))]);
}

static void run_delete(struct model *model)
{
    if (model->deletes.head)
        write_key(model, GPOINTER_TO_INT(g_queue_pop_head(&model->deletes)), false);
}

static void advance_check(struct model *model)
{
    if (model->checked == NONE) {
        struct text key = key_index_begin_check(model->index, &model->arena);
        model->checked = key.data ? number_of(model, key) : NONE;
        model->check = CHECK_SENT;
    } else if (model->check == CHECK_SENT) {
        model->check = model->exists[model->checked] ? CHECK_THERE : CHECK_GONE;
    } else {
        model->shed +=
            key_index_end_check(model->index, model->keys[model->checked], model->check == CHECK_GONE);
        model->checked = NONE;
    }
}

static void advance_scan(struct model *model)
{
    if (model->scanned != NONE)
        key_index_add_scanned(model->index, model->keys[model->scanned]);
    model->scanned = NONE;
    if (model->cursor == KEYS) {
        key_index_end_scan(model->index);
        model->cursor = NONE;
    } else if (model->cursor != NONE) {
        model->scanned = model->exists[model->cursor] ? model->cursor : NONE;
        model->cursor++;
    } else if (key_index_find_root(model->index, ROOT_UNSCANNED)) {
        key_index_begin_scan(model->index);
        model->cursor = 0;
    }
}

static void lose_connection(struct model *model)
{
    g_queue_clear(&model->notices);
    model->checked = model->cursor = model->scanned = NONE;
    key_index_clear(model->index);
    model->exists[below(model, KEYS)] = true;
}

/* Takes it in small pieces, while the notices of its deletes put those keys back. */
static void delete_list(struct model *model, int list)
{
    while (model->notices.head)
        deliver_notice(model);
    const struct key_name prefix = key_name_of(model->prefixes[list]);
    g_autoptr(GArray) taken = g_array_new(FALSE, FALSE, sizeof(struct text));
    struct text after = {0};
    for (bool has_more = true; has_more;) {
        if (!key_index_serves(model->index, prefix))
            return;
        size_t most = (size_t)below(model, 5);
        has_more = key_index_take(model->index, model->prefixes[list], after, most,
                                  g_array_set_size(taken, 0), &model->arena);
        assert_true(taken->len <= most);
        for (unsigned i = 0; i < taken->len; i++) {
            after = g_array_index(taken, struct text, i);
            assert_int_equal(number_of(model, after) / PAGES, list);
            g_queue_push_tail(&model->deletes, GINT_TO_POINTER(number_of(model, after)));
        }
        run_delete(model);
        deliver_notice(model);
    }
    assert_true(list < INDEXED_LISTS);
    for (int key = list * PAGES; key < (list + 1) * PAGES; key++)
        assert_true(!model->exists[key] || g_queue_find(&model->deletes, GINT_TO_POINTER(key)));
    model->served++;
}

static void take_step(struct model *model)
{
    int choice = below(model, 1000);
    if (choice < 150) /* often the key that is being checked, for the races */
        write_key(model, model->checked != NONE && below(model, 2) ? model->checked : below(model, KEYS),
                  below(model, 2));
    else if (choice < 350)
        deliver_notice(model);
    else if (choice < 600)
        advance_check(model);
    else if (choice < 900)
        advance_scan(model);
    else if (choice < 970)
        run_delete(model);
    else if (choice < 994)
        delete_list(model, below(model, LISTS));
    else if (choice < 999)
        key_index_readmit(model->index);
    else
        lose_connection(model);
    assert_true(key_index_summary(model->index).bytes <= model->most_bytes);
    model->dropped += key_index_find_root(model->index, ROOT_DROPPED) != NULL;
}

/* Once Redis is empty, and every key has been noticed and checked, nothing may be left. */
static void assert_it_empties(struct model *model)
{
    for (int key = 0; key < KEYS; key++)
        write_key(model, key, false);
    while (model->checked != NONE)
        advance_check(model);
    for (int key = 0; key < KEYS; key++)
        key_index_add_noticed(model->index, model->keys[key]);
    for (int step = 0; step < 3 * KEYS; step++)
        advance_check(model);
    assert_int_equal(key_index_summary(model->index).keys, 0);
    assert_int_equal(key_index_summary(model->index).bytes, 0);
    assert_false(key_index_wants_checks(model->index));
}

static void it_never_lacks_a_live_key_of_a_prefix_that_it_serves(void **state)
{
    (void)state;
    const struct key_name roots[] = {
        {false, TEXT("c:1")}, {true, TEXT("c:")}, {false, TEXT("c")}, {false, TEXT("c")}};
    unsigned served = 0, dropped = 0, shed = 0;
    for (guint32 seed = 0; seed < SEEDS; seed++) {
        struct model model = {.random = g_rand_new_with_seed(seed),
                              .most_bytes = seed % 3 == 0 ? 2500 : 100000,
                              .checked = NONE,
                              .cursor = NONE,
                              .scanned = NONE};
        model.index = key_index_new(roots, G_N_ELEMENTS(roots), model.most_bytes);
        assert_int_equal(key_index_summary(model.index).root_count, 2);
        for (int key = 0; key < KEYS; key++) {
            model.prefixes[key / PAGES] = encoded(&model, key / PAGES, "");
            model.keys[key] =
                encoded(&model, key / PAGES, arena_format(&model.arena, "%.*s", key % PAGES, "9876543210ab"));
            model.exists[key] = below(&model, 2);
        }
        for (int step = 0; step < STEPS; step++)
            take_step(&model);
        assert_it_empties(&model);
        served += model.served;
        dropped += model.dropped;
        shed += model.shed;
        g_queue_clear(&model.notices);
        g_queue_clear(&model.deletes);
        key_index_free(model.index);
        arena_free(&model.arena);
        g_rand_free(model.random);
    }
    assert_true(served > 5 * SEEDS && dropped > SEEDS && shed > 10 * SEEDS);
}

static void a_leased_key_is_checked_only_once_its_own_table_lacks_it(void **state)
{
    (void)state;
    AUTO_ARENA(arena);
    struct key_index *index = key_index_new(&(struct key_name){false, TEXT("c")}, 1, 10000);
    struct slot_set tables = {0};
    slot_set_add(&tables, 7);
    key_index_add_noticed(index, TEXT("c:renewed"));
    struct text checked = key_index_begin_check(index, &arena);
    key_index_add_leased(index, checked, 7);
    assert_false(key_index_end_check(index, checked, true));
    key_index_add_leased(index, TEXT("c:released"), 7);
    key_index_add_leased(index, TEXT("c:elsewhere"), 8);
    key_index_add_noticed(index, TEXT("c:elsewhere"));

    key_index_forget_leases(index, &tables);
    key_index_add_leased(index, TEXT("c:renewed"), 7);

    assert_true(text_is(key_index_begin_check(index, &arena), "c:released"));
    assert_null(key_index_begin_check(index, &arena).data);
    key_index_free(index);
}

static void a_nodes_own_slots_are_read_with_those_that_move(void **state)
{
    (void)state;
    char text[] = "a1 h:1@2 master - 0 0 1 connected 100-200\n"
                  "b2 h:3@4 myself,master - 0 0 2 connected 0-2 7 16383-99999 [7->-a1] [150-<-a1]\n"
                  "c3 h:5@6 master - 0 0 3 connected 300\n";
    const struct own_slots slots = redis_own_slots_read(&(redisReply){.str = text, .len = sizeof text - 1});
    for (int slot = 0; slot < REDIS_SLOTS; slot++) {
        assert_int_equal(slot_set_has(&slots.owned, slot), slot <= 2 || slot == 7 || slot == 16383);
        assert_int_equal(slot_set_has(&slots.migrating, slot), slot == 7);
        assert_int_equal(slot_set_has(&slots.importing, slot), slot == 150);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_never_lacks_a_live_key_of_a_prefix_that_it_serves),
        cmocka_unit_test(a_leased_key_is_checked_only_once_its_own_table_lacks_it),
        cmocka_unit_test(a_nodes_own_slots_are_read_with_those_that_move),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
