/* The input is a letter that picks the topic, then the Kafka value, then optionally a tab and the Kafka key.
 */
#include "tests/fuzz/start_decoder.h"
#include "worker/rules/keys.h"

static const char configuration[] =
    "change_topics: ['^[cfo]']\n"
    "message_topics: [m]\n"
    "allowed_prefixes: [s, cache]\n"
    "time_zone: Europe/Berlin\n"
    "topics:\n"
    "  - {topic: f, format: flattened, table: d.typed}\n"
    "  - {topic: o, time_zone: America/New_York, binary_handling: hex, time_precision: nanoseconds}\n"
    "rules:\n"
    "  - table: d.t*\n"
    "    keys: ['k:{a}:{b}', 'l:{a|lower|hex}', 'u:{b|uuid}', 'd:{c|date:%G%V%j}', '{a}']\n"
    "    tags: ['{@table}:{c|md5}']\n"
    "    ignore_columns: [views]\n"
    "  - table: d.java\n"
    "    hash_fields: [{key: 'h:{a}', field: '{b|upper}'}]\n"
    "    key_encoding: java\n"
    "    copies: 3\n"
    "    null_as: none\n"
    "  - table: d.typed\n"
    "    keys: ['{a}', '{b}', '{c}', '{d}', '{e}', '{f}', '{g}', '{h}', '{i}', '{j}', '{k}', '{l}', '{m}']\n"
    "    columns: {a: bigint unsigned, b: 'decimal(10,2)', c: date, d: datetime(6), e: timestamp, f: "
    "time(3),\n"
    "              g: binary(4), h: \"enum('x','y')\", i: \"set('x','y')\", j: json, k: double, l: bit(9), "
    "m: year}\n";

static void check_effect(const struct effect *effect)
{
    struct error error;
    g_assert_true(protected_keys_check(NULL, effect->key, &error));
    g_assert_cmpint(effect->second_delete_after_ms, <=, LONGEST_SECOND_DELETE_MS);
    if (effect->kind != EFFECT_SWEEP)
        return;
    g_assert_true(effect->key.size > 0 && effect->key.data[0] != '*');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct decoder *decoder;
    if (!decoder)
        decoder = start_decoder(configuration);
    if (size == 0)
        return 0;
    const char *bytes = (const char *)data;
    const char *tab = memchr(bytes + 1, '\t', size - 1);
    struct decoder_message message = {.topic = {bytes, 1},
                                      .value = {bytes + 1, tab ? (size_t)(tab - bytes) - 1 : size - 1}};
    if (tab)
        message.key = (struct text){tab + 1, size - message.value.size - 2};

    struct arena arena = {0};
    GArray *effects = g_array_new(FALSE, FALSE, sizeof(struct effect));
    struct message_facts facts;
    struct error error = {.message = ""};
    enum decode_result result = decoder_decode(decoder, &message, &arena, effects, &facts, &error);
    g_assert_true(result == DECODE_DONE || (result == DECODE_FAULTY && error.message[0]));
    for (size_t i = 0; i < effects->len; i++)
        check_effect(&g_array_index(effects, struct effect, i));

    /* The second time, a schema is known and takes the short way, which must end in the same place. */
    size_t count = effects->len;
    g_assert_cmpint(decoder_decode(decoder, &message, &arena, effects, &facts, &error), ==, result);
    g_assert_cmpuint(effects->len, ==, 2 * count);
    g_array_unref(effects);
    arena_free(&arena);
    return 0;
}
