#include "worker/write_behind/apply/digest.h"

#include <xxhash.h>

#include "common/hash_table.h"

enum { DIGESTS_PER_STATEMENT = 2000 }; /* longer lists make the optimiser give up on the index */

struct digest digest_of(const struct text *parts, size_t count, struct arena *arena)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += sizeof(guint32) + parts[i].size;
    char *bytes = arena_allocate(arena, size), *end = bytes;
    for (size_t i = 0; i < count; i++) {
        guint32 part_size = GUINT32_TO_BE((guint32)parts[i].size);
        end = mempcpy(mempcpy(end, &part_size, sizeof part_size), parts[i].data, parts[i].size);
    }
    struct digest digest;
    XXH128_canonicalFromHash((XXH128_canonical_t *)digest.bytes, XXH3_128bits(bytes, size));
    return digest;
}

void digest_add(struct digest *sum, const struct digest *term)
{
    unsigned carry = 0;
    for (size_t i = sizeof sum->bytes; i-- > 0; carry >>= 8) {
        carry += sum->bytes[i] + term->bytes[i];
        sum->bytes[i] = (unsigned char)carry;
    }
}

static unsigned hash_digest(const void *digest)
{
    unsigned hash;
    return *(unsigned *)memcpy(&hash, digest, sizeof hash);
}

static int digests_equal(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct digest)) == 0;
}

GHashTable *digest_set_new(struct arena *arena)
{
    return arena_table_new(arena, hash_digest, digests_equal);
}

void *digest_set_get(GHashTable *set, struct digest digest, size_t size, struct arena *arena)
{
    void *member = g_hash_table_lookup(set, &digest);
    if (!member) {
        member = memcpy(arena_allocate_zeroed(arena, 1, size), &digest, sizeof digest);
        g_hash_table_add(set, member);
    }
    return member;
}

void *digest_set_find(GHashTable *set, struct text stored)
{
    struct digest wanted = {0};
    memcpy(wanted.bytes, stored.data, MIN(stored.size, sizeof wanted.bytes));
    return g_hash_table_lookup(set, &wanted);
}

static int compare_members(const void *left, const void *right)
{
    return memcmp(*(void *const *)left, *(void *const *)right, sizeof(struct digest));
}

void digests_add_statements(struct sql_batch *sql_batch, GPtrArray *members,
                            struct digest_statement statement)
{
    g_ptr_array_sort(members, compare_members); /* neighbours in the index are found faster */
    for (unsigned i = 0; i < members->len;) {
        g_string_append(sql_batch->sql, statement.head);
        unsigned first = i;
        do {
            sql_append(sql_batch->sql, "%s%s%b", i > first ? "," : "", statement.append_values ? "(" : "",
                       (struct text){members->pdata[i], sizeof(struct digest)});
            if (statement.append_values) {
                statement.append_values(g_string_append_c(sql_batch->sql, ','), members->pdata[i],
                                        statement.context);
                g_string_append_c(sql_batch->sql, ')');
            }
        } while (++i < members->len && i - first < DIGESTS_PER_STATEMENT &&
                 !sql_batch_statement_is_full(sql_batch));
        g_string_append(sql_batch->sql, statement.tail ? statement.tail : "");
        sql_batch_end_statement(sql_batch);
    }
}
