#include "worker/sources/binlog/xa.h"

enum { MOST_BYTES = 16 * 1024 * 1024, MOST_PREPARED = 100000 };

void xa_free(struct xa_transaction *transaction)
{
    if (!transaction)
        return;
    if (transaction->records)
        g_string_free(transaction->records, true);
    g_free(transaction->xid);
    g_free(transaction);
}

void xa_store_init(struct xa_store *store)
{
    *store = (struct xa_store){
        .prepared = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)xa_free)};
}

void xa_store_clear(struct xa_store *store)
{
    xa_free(store->open);
    g_hash_table_destroy(store->prepared);
}

static struct xa_transaction *release(struct xa_store *store, struct xa_transaction *transaction)
{
    store->bytes -= transaction && transaction->records ? transaction->records->len : 0;
    return transaction;
}

struct xa_transaction *xa_take_open(struct xa_store *store)
{
    return release(store, g_steal_pointer(&store->open));
}

struct xa_transaction *xa_take_prepared(struct xa_store *store, struct text xid)
{
    g_autofree char *name = g_strndup(xid.data, xid.size);
    void *transaction = NULL;
    g_hash_table_steal_extended(store->prepared, name, NULL, &transaction);
    return release(store, transaction);
}

void xa_begin(struct xa_store *store)
{
    xa_free(xa_take_open(store));
    store->open = g_new(struct xa_transaction, 1);
    *store->open = (struct xa_transaction){NULL, g_string_new(NULL)};
}

void xa_name(struct xa_store *store, struct text xid)
{
    enum { LONGEST_XID = 300 };
    if (store->open && !store->open->xid)
        store->open->xid = g_strndup(xid.data, MIN(xid.size, LONGEST_XID));
}

void xa_keep(struct xa_store *store, struct text key, const struct text *parts, size_t count)
{
    GString *records = store->open->records;
    size_t sizes[2] = {key.size, 0};
    for (size_t i = 0; i < count; i++)
        sizes[1] += parts[i].size;
    size_t size = sizeof sizes + sizes[0] + sizes[1];
    if (records && store->bytes + size > MOST_BYTES)
        g_string_free(g_steal_pointer(&release(store, store->open)->records), true);
    if (!store->open->records)
        return;
    store->bytes += size;
    g_string_append_len(records, (const char *)sizes, sizeof sizes);
    g_string_append_len(records, key.data, (gssize)key.size);
    for (size_t i = 0; i < count; i++)
        g_string_append_len(records, parts[i].data, (gssize)parts[i].size);
}

/* One that isn't kept makes its commit a gap. */
void xa_prepare(struct xa_store *store)
{
    struct xa_transaction *open = store->open;
    if (!open || !open->xid || g_hash_table_size(store->prepared) >= MOST_PREPARED) {
        xa_free(xa_take_open(store));
        return;
    }
    xa_free(xa_take_prepared(store, text_from(open->xid)));
    g_hash_table_insert(store->prepared, open->xid, open);
    store->open = NULL;
}

bool xa_next_record(struct text *rest, struct text *key, struct text *value)
{
    size_t sizes[2];
    if (rest->size == 0)
        return false;
    memcpy(sizes, rest->data, sizeof sizes);
    *key = (struct text){rest->data + sizeof sizes, sizes[0]};
    *value = (struct text){key->data + key->size, sizes[1]};
    *rest = (struct text){value->data + value->size, rest->size - sizeof sizes - sizes[0] - sizes[1]};
    return true;
}
