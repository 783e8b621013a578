#include "tests/simulation/cache/nodes.h"

#include <stdio.h>

enum { MOST_MARKERS = 8, NO_ROW = -1, NO_NODE = -1, KEYS_IN_A_SCAN = 10 };

struct marker {
    const char *key; /* NULL if there is none */
    struct hash marks;
    struct home {
        int run_id, offset, epoch;
    } home; /* its field "node", or zeros */
};

struct data {
    int versions[ROWS];
    struct marker markers[MOST_MARKERS];
    struct hash checkpoints;
    int run_id, offset; /* of a snapshot, and of what was loaded from one if the node knows them */
};

static struct node {
    struct data data, snapshot;
    int run_id, epoch;
    int64_t down_until_ms;
} nodes[NODES];

/* A row's. */
static struct slot {
    char key[16];
    int number;
    int owner, target;
} slots[ROWS];

static bool is_clustered;
static int last_run_id, last_epoch, replication_offset;

static size_t index_of(const struct hash *hash, const char *name)
{
    size_t index = 0;
    while (index < hash->count && strcmp(hash->fields[index].name, name) != 0)
        index++;
    return index;
}

const char *hash_get(const struct hash *hash, const char *name)
{
    size_t index = index_of(hash, name);
    return index < hash->count ? hash->fields[index].value : "";
}

void hash_set(struct hash *hash, const char *name, const char *value)
{
    size_t index = index_of(hash, name);
    if (index < hash->count)
        hash->fields[index] = hash->fields[--hash->count];
    g_assert(hash->count < MOST_FIELDS);
    if (*value)
        hash->fields[hash->count++] = (struct hash_field){arena_copy(&schedule_arena, text_from(name)).data,
                                                          arena_copy(&schedule_arena, text_from(value)).data};
}

struct hash *nodes_checkpoints(void)
{
    return &nodes[0].data.checkpoints;
}

static int row_in_slot_of(struct text key)
{
    int number = redis_slot_of(key), row = ROWS - 1;
    while (row > NO_ROW && slots[row].number != number)
        row--;
    return row;
}

void nodes_begin(bool is_cluster)
{
    is_clustered = is_cluster;
    memset(nodes, 0, sizeof nodes);
    last_run_id = last_epoch = replication_offset = 0;
    for (int row = 0; row < ROWS; row++) {
        struct slot *slot = &slots[row];
        g_snprintf(slot->key, sizeof slot->key, "row:%d", row);
        slot->number = redis_slot_of(text_from(slot->key));
        slot->owner = is_cluster ? pick(2) : 0;
        slot->target = NO_NODE;
        nodes[slot->owner].data.versions[row] = 1;
    }
    for (struct node *node = nodes; node < nodes + NODES; node++)
        *node = (struct node){node->data, node->data, ++last_run_id, ++last_epoch, 0};
}

static int *version_of(int row)
{
    const struct slot *slot = &slots[row];
    int *at_owner = &nodes[slot->owner].data.versions[row];
    return slot->target == NO_NODE || *at_owner != NOT_CACHED ? at_owner
                                                              : &nodes[slot->target].data.versions[row];
}

int cached_version(int row)
{
    return *version_of(row);
}

void cache_row(int row, int version)
{
    *version_of(row) = version;
}

static struct marker *find_marker(struct data *data, struct text key)
{
    for (struct marker *marker = data->markers; marker < data->markers + MOST_MARKERS; marker++) {
        if (marker->key && text_is(key, marker->key))
            return marker;
    }
    return NULL;
}

/* With no room, it evicts one. */
static struct marker *add_marker(struct data *data, struct text key)
{
    struct marker *marker = find_marker(data, key);
    if (marker)
        return marker;
    for (marker = data->markers; marker->key && marker < data->markers + MOST_MARKERS - 1;)
        marker++;
    *marker = (struct marker){arena_copy(&schedule_arena, key).data, .marks.count = 0};
    return marker;
}

static int pick_node(void)
{
    return is_clustered ? pick(NODES) : 0;
}

void nodes_take_snapshot(void)
{
    int index = pick_node();
    trace("node %d takes a snapshot", index);
    nodes[index].snapshot = nodes[index].data;
    nodes[index].snapshot.run_id = nodes[index].run_id;
    nodes[index].snapshot.offset = replication_offset++;
}

/* By a restart or a failover. It keeps its slots, and forgets its migrations. */
static void roll_back(int index)
{
    int down_ms = chance(50) ? 0 : pick(1500);
    struct node *node = &nodes[index];
    trace("node %d goes back to its snapshot, and is down for %d ms", index, down_ms);
    *node = (struct node){node->snapshot, node->snapshot, ++last_run_id, node->epoch, time_now_ms + down_ms};
    if (is_clustered && chance(50))
        node->epoch = ++last_epoch;
    else
        node->data.run_id = 0;
    for (struct slot *slot = slots; slot < slots + ROWS; slot++)
        slot->target = slot->owner == index || slot->target == index ? NO_NODE : slot->target;
    links_notice_restarts();
}

void nodes_roll_back(void)
{
    roll_back(pick_node());
}

void nodes_evict_marker(void)
{
    int index = pick_node();
    trace("node %d evicts its markers", index);
    memset(nodes[index].data.markers, 0, sizeof nodes[index].data.markers);
}

static void move_keys(void *context)
{
    struct slot *slot = context;
    if (slot->target == NO_NODE)
        return;
    struct data *from = &nodes[slot->owner].data, *to = &nodes[slot->target].data;
    int row = (int)(slot - slots);
    to->versions[row] = cached_version(row);
    from->versions[row] = NOT_CACHED;
    for (struct marker *marker = from->markers; marker < from->markers + MOST_MARKERS; marker++) {
        if (marker->key && row_in_slot_of(text_from(marker->key)) == row) {
            *add_marker(to, text_from(marker->key)) = *marker;
            marker->key = NULL;
        }
    }
}

static void end_migration(void *context)
{
    struct slot *slot = context;
    if (slot->target == NO_NODE)
        return;
    move_keys(slot);
    trace("%s now belongs to node %d", slot->key, slot->target);
    if (nodes[slot->target].epoch != last_epoch)
        nodes[slot->target].epoch = ++last_epoch;
    slot->owner = slot->target;
    slot->target = NO_NODE;
}

/* A node's highest slot holds its marker. */
static struct slot *pick_slot(bool takes_highest)
{
    struct slot *slot = &slots[pick(ROWS)];
    for (struct slot *other = slots; takes_highest && other < slots + ROWS; other++)
        slot = other->owner == slot->owner && other->number > slot->number ? other : slot;
    return is_clustered && slot->target == NO_NODE ? slot : NULL;
}

static int pick_other_node(int index)
{
    return (index + pick_between(1, NODES - 1)) % NODES;
}

static void begin_migration(struct slot *slot, int target)
{
    slot->target = target;
    nodes[slot->target].data.versions[slot - slots] = NOT_CACHED;
    trace("%s begins to migrate from node %d to node %d", slot->key, slot->owner, slot->target);
}

void nodes_lend_slot_around_rollback(void)
{
    struct slot *slot = pick_slot(true);
    if (!slot)
        return;
    int owner = slot->owner;
    begin_migration(slot, pick_other_node(owner));
    end_migration(slot);
    roll_back(owner);
    begin_migration(slot, owner);
    end_migration(slot);
}

void nodes_migrate_slot(void)
{
    struct slot *slot = pick_slot(chance(50));
    if (!slot)
        return;
    begin_migration(slot, pick_other_node(slot->owner));
    int duration_ms = pick(600);
    call_later(pick(duration_ms + 1), move_keys, slot);
    call_later(duration_ms, end_migration, slot);
}

struct redis_map *nodes_map(void)
{
    if (!is_clustered)
        return redis_map_of_one((struct address){.host = "node", .port = 1});
    struct redis_map *map = g_new0(struct redis_map, 1);
    memset(map->owners, REDIS_NO_OWNER, sizeof map->owners);
    map->is_cluster = true;
    map->primaries = ARENA_NEW(&map->arena, struct address, NODES);
    for (int index = 0; index < NODES; index++) {
        bool has_slot = false;
        for (const struct slot *slot = slots; slot < slots + ROWS; slot++) {
            if (slot->owner == index)
                map->owners[slot->number] = (int16_t)map->primary_count;
            has_slot |= slot->owner == index;
        }
        if (has_slot)
            map->primaries[map->primary_count++] = address_make("node", index + 1, &map->arena);
    }
    return map;
}

int node_run_id(int port)
{
    return time_now_ms < nodes[port - 1].down_until_ms ? 0 : nodes[port - 1].run_id;
}

/* One command on its way through a node. */
struct call {
    int index;
    struct data *data;
    const struct text *words;
    size_t count;
    struct arena *arena;
};

static redisReply *make_reply(const struct call *call, redisReply model)
{
    return memcpy(arena_allocate(call->arena, sizeof model), &model, sizeof model);
}

static redisReply *make_text(const struct call *call, int type, const char *text)
{
    return make_reply(call, (redisReply){.type = type, .str = (char *)text, .len = strlen(text)});
}

static redisReply *make_integer(const struct call *call, long long integer)
{
    return make_reply(call, (redisReply){.type = REDIS_REPLY_INTEGER, .integer = integer});
}

static redisReply *make_array(const struct call *call)
{
    return make_reply(call, (redisReply){.type = REDIS_REPLY_ARRAY,
                                         .element = ARENA_NEW(call->arena, redisReply *, KEYS_IN_A_SCAN)});
}

static void add_text(const struct call *call, redisReply *array, const char *text)
{
    array->element[array->elements++] = make_text(call, REDIS_REPLY_STRING, text);
}

static bool has_key(struct data *data, struct text key, int row)
{
    return text_is(key, slots[row].key) ? data->versions[row] != NOT_CACHED : find_marker(data, key) != NULL;
}

/* NULL if the node serves these keys, which share a slot. One that has loaded a key of another's slot takes
 * itself to be importing that. */
static redisReply *redirect(const struct call *call, const struct text *keys, size_t count, bool is_asking)
{
    if (!is_clustered)
        return NULL;
    int row = row_in_slot_of(keys[0]);
    if (row == NO_ROW)
        return make_text(call, REDIS_REPLY_ERROR, "CLUSTERDOWN Hash slot not served");
    const struct slot *slot = &slots[row];
    size_t present = 0;
    for (size_t i = 0; i < count; i++)
        present += has_key(call->data, keys[i], row);
    bool is_owner = slot->owner == call->index;
    bool is_let_in = is_owner || (is_asking && (slot->target == call->index || present > 0));
    if (is_let_in && (present == count || (is_owner ? slot->target == NO_NODE : count == 1)))
        return NULL;
    if (is_let_in && (present > 0 || !is_owner))
        return make_text(call, REDIS_REPLY_ERROR, "TRYAGAIN Multiple keys request during rehashing of slot");
    return make_text(call, REDIS_REPLY_ERROR,
                     arena_format(call->arena, "%s %d node:%d", is_owner ? "ASK" : "MOVED", slot->number,
                                  1 + (is_owner ? slot->target : slot->owner)));
}

static redisReply *unlink_keys(const struct call *call)
{
    int found = 0;
    for (const struct text *key = call->words + 1; key < call->words + call->count; key++) {
        int row = text_starts_with(*key, TEXT("row:")) ? row_in_slot_of(*key) : NO_ROW;
        struct marker *marker = find_marker(call->data, *key);
        if (marker)
            marker->key = NULL;
        if (row == NO_ROW)
            continue;
        trace("deletes %s on node %d", slots[row].key, call->index);
        found += call->data->versions[row] != NOT_CACHED;
        call->data->versions[row] = NOT_CACHED;
    }
    return make_integer(call, found);
}

/* Every pattern that the worker sends here is a prefix, perhaps with escapes, and something that may follow.
 */
static redisReply *scan(const struct call *call)
{
    bool wants_rows = text_starts_with(call->words[3], TEXT("row:"));
    int cursor = (int)g_ascii_strtoll(call->words[1].data, NULL, 10);
    redisReply *keys = make_array(call), *page = make_array(call);
    for (; wants_rows && cursor < ROWS && keys->elements < KEYS_IN_A_SCAN; cursor++) {
        if (call->data->versions[cursor] != NOT_CACHED)
            add_text(call, keys, slots[cursor].key);
    }
    for (size_t i = 0; !wants_rows && i < MOST_MARKERS; i++) {
        if (call->data->markers[i].key)
            add_text(call, keys, call->data->markers[i].key);
    }
    add_text(call, page, arena_format(call->arena, "%d", cursor % ROWS));
    page->element[page->elements++] = keys;
    return page;
}

static redisReply *describe_slots(const struct call *call)
{
    g_autoptr(GString) line = g_string_new("id node myself,master connected ");
    for (const struct slot *slot = slots; slot < slots + ROWS; slot++) {
        bool is_moving =
            slot->target != NO_NODE && (slot->owner == call->index || slot->target == call->index);
        g_string_append_c(line, is_moving ? '[' : slot->owner == call->index ? '+' : '-');
    }
    return make_text(call, REDIS_REPLY_STRING, arena_copy(call->arena, text_from(line->str)).data);
}

/* As marker.lua. */
static redisReply *exchange_marks(const struct call *call, const struct text *triples, size_t count)
{
    const struct marker *marker = find_marker(call->data, call->words[3]);
    redisReply *found = make_array(call);
    bool matches = true;
    for (const struct text *triple = triples; triple < triples + count; triple += 3) {
        const char *mark = marker ? hash_get(&marker->marks, triple[0].data) : "";
        add_text(call, found, mark);
        matches &= text_is(triple[1], "*") || text_is(triple[1], mark);
        if (triple[2].size == 0)
            trace("reads the mark %s on node %d: %s", triple[0].data, call->index, *mark ? mark : "none");
    }
    for (size_t i = 0; matches && i < count; i += 3) {
        if (triples[i + 2].size == 0 || text_is(triples[i + 2], found->element[i / 3]->str))
            continue;
        trace("sets the mark %s on node %d: %s", triples[i].data, call->index, triples[i + 2].data);
        hash_set(&add_marker(call->data, call->words[3])->marks, triples[i].data, triples[i + 2].data);
    }
    return found;
}

/* As arrival_check.lua. */
static void check_arrival(const struct call *call, const struct text *triples, size_t count)
{
    const struct node *node = &nodes[call->index];
    const struct marker *found = find_marker(call->data, call->words[3]);
    struct home home = found ? found->home : (struct home){0};
    bool is_other_data = home.run_id != 0 && home.run_id != node->run_id;
    bool may_write = false, may_be_resharded = false;
    for (const struct text *triple = triples; triple < triples + count; triple += 3) {
        may_write |= triple[2].size > 0 && !text_equal(triple[2], triple[1]);
        may_be_resharded |= triple[2].size > 0 && text_is(triple[1], "*");
    }
    if (!may_write && !is_other_data)
        return;
    struct marker *marker = add_marker(call->data, call->words[3]);
    bool has_followed = home.run_id == call->data->run_id && home.offset <= call->data->offset;
    bool has_arrived = is_other_data && !has_followed && home.epoch != node->epoch;
    for (size_t i = 0; has_arrived && i < marker->marks.count; i++) {
        char *mark = (char *)arena_copy(&schedule_arena, text_from(marker->marks.fields[i].value)).data;
        memset(strchr(mark + 2, ' ') + 1, '0', 16);
        marker->marks.fields[i].value = mark;
    }
    marker->home = (struct home){node->run_id, replication_offset,
                                 home.run_id != node->run_id || may_be_resharded ? node->epoch : home.epoch};
}

/* The scripts are told apart by what they ask of INFO. */
static redisReply *run_script(const struct call *call)
{
    const char *script = call->words[1].data;
    const char id[] = {(char)('0' + nodes[call->index].run_id / 64),
                       (char)('0' + nodes[call->index].run_id % 64), '\0'};
    bool checks_server = strstr(script, "run_id");
    if (checks_server && !text_is(call->words[call->count - 1], id))
        return make_text(call, REDIS_REPLY_STRING, arena_copy(call->arena, text_from(id)).data);
    if (strstr(script, "master_replid2"))
        check_arrival(call, call->words + 4, call->count - 4);
    if (!strstr(script, "cluster_enabled"))
        return exchange_marks(call, call->words + 4, call->count - 4 - checks_server);
    static const struct data empty;
    redisReply *data_set = make_array(call);
    add_text(call, data_set, arena_copy(call->arena, text_from(id)).data);
    data_set->element[data_set->elements++] =
        make_integer(call, memcmp(call->data->versions, empty.versions, sizeof empty.versions) == 0);
    data_set->element[data_set->elements++] = make_integer(call, call->data->run_id != 0);
    return data_set;
}

redisReply *node_execute(int port, struct redis_command command, bool is_asking, struct arena *arena)
{
    const struct call call = {port - 1, &nodes[port - 1].data, command.words, command.count, arena};
    struct text name = command.words[0];
    if (text_is(name, "SCAN"))
        return scan(&call);
    if (text_is(name, "CLUSTER"))
        return describe_slots(&call);
    if (command.count == 1)
        return make_text(&call, REDIS_REPLY_STATUS, "OK");
    bool is_script = text_is(name, "EVAL"), is_unlink = text_is(name, "UNLINK");
    redisReply *elsewhere =
        redirect(&call, command.words + (is_script ? 3 : 1), is_unlink ? command.count - 1 : 1, is_asking);
    if (elsewhere)
        return elsewhere;
    /* What is left is about leases, of which there are none, and the marks of deleted topics. */
    return is_script ? run_script(&call) : is_unlink ? unlink_keys(&call) : make_integer(&call, 0);
}
