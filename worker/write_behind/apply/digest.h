#pragma once

#include "worker/write_behind/apply/sql_batch.h"

/* The key of a row in cachewarden_ids or cachewarden_deletions. */
struct digest {
    unsigned char bytes[16];
};

/* It is stored, so this must never change: XXH3-128 of the parts, each as its size in four big-endian bytes
 * and its text. */
struct digest digest_of(const struct text *parts, size_t count, struct arena *arena);

/* Adds them as big-endian numbers, so that the order of the terms doesn't matter. */
void digest_add(struct digest *sum, const struct digest *term);

/* A set of structs that start with a digest. */
GHashTable *digest_set_new(struct arena *arena);
/* Returns the member with that digest, which it first adds, zeroed, if there is none. */
void *digest_set_get(GHashTable *set, struct digest digest, size_t size, struct arena *arena);
/* The member with a digest that the server gave back. */
void *digest_set_find(GHashTable *set, struct text stored);

/* Statements of the form: head, the members with commas between, tail. */
struct digest_statement {
    const char *head, *tail;
    /* If set, each member is a row of its digest and what this appends. Otherwise it is its digest alone. */
    void (*append_values)(GString *sql, const void *member, const void *context);
    const void *context;
};

/* Sorts the members. */
void digests_add_statements(struct sql_batch *sql_batch, GPtrArray *members,
                            struct digest_statement statement);
