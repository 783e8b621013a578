/* The input is a binlog file without checksums. Its events go through the scanner, and their records through
 * the decoder. */
#include "common/log_position.h"
#include "tests/fuzz/start_decoder.h"
#include "worker/sources/binlog/scanner.h"

static const char configuration[] =
    "change_topics: [c]\n"
    "rules:\n"
    "  - table: d.t\n"
    "    keys: ['id:{id}', 'slug:{slug|lower}']\n"
    "    ignore_columns: [doc]\n"
    "  - table: d.typed\n"
    "    keys: ['a:{a}', 'b:{b}', 'c:{c}', 'd:{d}', 'e:{e}', 'f:{f}', 'g:{g}',\n"
    "           'h:{h}', 'i:{i}', 'j:{j}', 'k:{k}', 'l:{l}', 'm:{m}', 'n:{n}']\n";

static bool wants(void *context, struct text database, struct text table)
{
    (void)context, (void)database;
    return text_starts_with(table, TEXT("t"));
}

static bool read_catalog(void *context, const char *database, const char *table, struct mysql_table *catalog,
                         struct arena *arena, struct error *error)
{
    (void)context, (void)database, (void)table, (void)arena, (void)error;
    static struct mysql_column columns[] = {{"id", 0, "int", "int", .character_set = ""},
                                            {"slug", 1, "varchar", "varchar(40)", .character_set = "latin1"}};
    *catalog = (struct mysql_table){.columns = columns, .column_count = G_N_ELEMENTS(columns)};
    return true;
}

static bool decode(void *decoder, const struct scanned_record *record)
{
    g_autoptr(GByteArray) value = g_byte_array_new();
    for (size_t i = 0; i < G_N_ELEMENTS(record->value); i++)
        g_byte_array_append(value, (const uint8_t *)record->value[i].data, (unsigned)record->value[i].size);
    const struct decoder_message message = {
        .topic = TEXT(BINLOG_TOPIC), .key = record->key, .value = {(const char *)value->data, value->len}};
    AUTO_ARENA(arena);
    g_autoptr(GArray) effects = g_array_new(false, false, sizeof(struct effect));
    struct message_facts facts;
    struct error error = {.message = ""};
    enum decode_result result = decoder_decode(decoder, &message, &arena, effects, &facts, &error);
    g_assert_true(result == DECODE_DONE || (result == DECODE_FAULTY && error.message[0]));
    for (size_t i = 0; i < effects->len; i++)
        g_assert_true(protected_keys_check(NULL, g_array_index(effects, struct effect, i).key, &error));
    return true;
}

/* It has an allocation of its own, so that a read past its end is seen. */
static bool scan(struct scanner *scanner, struct text event)
{
    struct error error;
    g_autofree char *copy = g_memdup2(event.data, event.size);
    enum scan_result result = scanner_take(scanner, (struct text){copy, event.size}, &error);
    return result == SCAN_GOES_ON;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct decoder *decoder;
    if (!decoder)
        decoder = start_decoder(configuration);
    struct scanner scanner;
    scanner_init(&scanner, &(struct scanner_events){wants, read_catalog, decode, .context = decoder},
                 (struct binlog_place){0}, INT64_MAX);
    scanner.plain_tables = (struct string_list){(const char *[]){"*.t"}, 1};
    g_autoptr(GHashTable) collations = scanner.collations = g_hash_table_new(NULL, NULL);
    const char *character_sets[] = {
        [8] = "latin1", [28] = "gbk", [45] = "utf8mb4", [54] = "utf16", [63] = "binary", [255] = "utf8mb4"};
    for (size_t id = 0; id < G_N_ELEMENTS(character_sets); id++) {
        if (character_sets[id])
            g_hash_table_insert(collations, GSIZE_TO_POINTER(id), (void *)character_sets[id]);
    }
    scanner_begin_dump(&scanner);
    /* The event with which a dump of the file b.1 starts. */
    g_assert_true(scan(&scanner, TEXT("\0\0\0\0\4\1\0\0\0\36\0\0\0\0\0\0\0\40\0\4\0\0\0\0\0\0\0b.1")));
    struct input input = {.rest = {(const char *)data, size}};
    input_take(&input, BINLOG_FIRST_POSITION);
    while (input.rest.size >= BINLOG_HEADER_SIZE &&
           scan(&scanner, input_take(&input, binlog_event_size(input.rest.data)))) {
    }
    scanner_clear(&scanner);
    return 0;
}
