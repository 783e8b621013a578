#include "common/redis/map.h"

#include <glib.h>

struct redis_map *redis_map_of_one(struct address primary)
{
    struct redis_map *map = g_new0(struct redis_map, 1);
    map->primaries = map->members = ARENA_NEW(&map->arena, struct address, 1);
    map->primaries[0] = address_make(primary.host, primary.port, &map->arena);
    map->primary_count = map->member_count = 1;
    return map;
}

/* Returns the address's index, adding it if `indexes` hasn't seen it. */
static size_t include(GHashTable *indexes, struct address *addresses, size_t *count, struct address address)
{
    void *index;
    if (g_hash_table_lookup_extended(indexes, address.name, NULL, &index))
        return GPOINTER_TO_SIZE(index);
    g_hash_table_insert(indexes, (char *)address.name, GSIZE_TO_POINTER(*count));
    addresses[*count] = address;
    return (*count)++;
}

/* An empty host means the node that was asked, and "?" that the address is unknown. */
static bool read_node(const redisReply *node, const char *asked_host, struct address *address,
                      struct arena *arena)
{
    if (!redis_reply_is_array(node, 2) || node->element[1]->integer <= 0 ||
        node->element[1]->integer > UINT16_MAX)
        return false;
    struct text host = redis_reply_text(node->element[0]);
    *address = address_make(host.size > 0 ? host.data : asked_host, (int)node->element[1]->integer, arena);
    return !text_is(host, "?");
}

static bool is_range(const redisReply *range)
{
    return redis_reply_is_array(range, 3) && range->element[0]->integer >= 0 &&
           range->element[1]->integer < REDIS_SLOTS;
}

static void read_ranges(struct redis_map *map, const redisReply *slots, const char *asked_host)
{
    g_autoptr(GHashTable) primaries = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) members = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < slots->elements; i++) {
        const redisReply *range = slots->element[i];
        for (size_t node = 2; node < range->elements; node++) {
            struct address address;
            if (!read_node(range->element[node], asked_host, &address, &map->arena))
                continue;
            include(members, map->members, &map->member_count, address);
            if (node > 2)
                continue;
            size_t owner = include(primaries, map->primaries, &map->primary_count, address);
            for (long long slot = range->element[0]->integer; slot <= range->element[1]->integer; slot++)
                map->owners[slot] = (int16_t)owner;
        }
    }
}

struct redis_map *redis_map_of_cluster(const redisReply *slots, const char *asked_host, struct error *error)
{
    bool is_valid = redis_reply_is_array(slots, 0) && slots->elements <= REDIS_SLOTS;
    size_t nodes = 0;
    for (size_t i = 0; is_valid && i < slots->elements; i++) {
        is_valid = is_range(slots->element[i]);
        nodes += slots->element[i]->elements;
    }
    if (!is_valid) {
        error_write(error, "its reply to CLUSTER SLOTS is malformed");
        return NULL;
    }
    struct redis_map *map = g_new0(struct redis_map, 1);
    map->is_cluster = true;
    map->primaries = ARENA_NEW(&map->arena, struct address, slots->elements);
    map->members = ARENA_NEW(&map->arena, struct address, nodes);
    for (int slot = 0; slot < REDIS_SLOTS; slot++)
        map->owners[slot] = REDIS_NO_OWNER;
    read_ranges(map, slots, asked_host);
    if (map->primary_count > 0)
        return map;
    redis_map_free(map);
    error_write(error, "it is a Cluster node, but no slot is assigned yet");
    return NULL;
}

void redis_map_free(struct redis_map *map)
{
    if (!map)
        return;
    arena_free(&map->arena);
    g_free(map);
}

bool redis_map_equal(const struct redis_map *left, const struct redis_map *right)
{
    if (left->is_cluster != right->is_cluster)
        return false;
    for (int slot = 0; slot < REDIS_SLOTS; slot++) {
        int one = left->owners[slot], other = right->owners[slot];
        if (slot > 0 && one == left->owners[slot - 1] && other == right->owners[slot - 1])
            continue;
        if (g_strcmp0(one < 0 ? NULL : left->primaries[one].name,
                      other < 0 ? NULL : right->primaries[other].name) != 0)
            return false;
    }
    return true;
}

void redis_map_slots_of(const struct redis_map *map, size_t primary, struct slot_set *slots)
{
    *slots = (struct slot_set){0};
    for (int slot = 0; slot < REDIS_SLOTS; slot++) {
        if (map->owners[slot] == (int16_t)primary)
            slot_set_add(slots, slot);
    }
}

/* After the link's state come words such as "5", "7-9", "[5->-node]" and "[6-<-node]". */
struct own_slots redis_own_slots_read(const redisReply *nodes)
{
    struct own_slots slots = {0};
    const char *line = strstr(redis_reply_text(nodes).data, " myself,");
    const char *at = line ? strstr(line, " connected") : NULL;
    for (at = at ? at + strlen(" connected") : ""; *at == ' '; at += strcspn(at, " \r\n")) {
        bool is_moving = *++at == '[';
        char *end;
        guint64 first = g_ascii_strtoull(at + is_moving, &end, 10);
        guint64 last = !is_moving && *end == '-' ? g_ascii_strtoull(end + 1, NULL, 10) : first;
        struct slot_set *set = !is_moving                    ? &slots.owned
                               : g_str_has_prefix(end, "->") ? &slots.migrating
                                                             : &slots.importing;
        for (guint64 slot = first; end > at + is_moving && slot <= MIN(last, REDIS_SLOTS - 1); slot++)
            slot_set_add(set, (int)slot);
    }
    return slots;
}
