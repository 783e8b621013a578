/* The parser of json.h. simdjson checks the UTF-8 and the strings, and lists where each token starts. This
 * file walks that list, which is faster than simdjson's On-Demand interface; its DOM would round numbers. */
#include <simdjson.h>

#include <cstring>
#include <glib.h>

extern "C" {
#include "common/json/json.h"
}

struct json_parser {
    simdjson::dom::parser tokenizer;
    simdjson::ondemand::parser unescaper;
    char *buffer;
    uint8_t *unescaped; /* as large as the buffer */
    size_t buffer_capacity;
    datum *nodes;
    size_t node_capacity;
};

namespace
{

/* Buffers grown past this for one huge message are given back when an ordinary one follows. */
constexpr size_t KEPT_BYTES = size_t{4} * 1024 * 1024;

constexpr const char *MISPLACED = "a comma, colon, quote or bracket is missing or misplaced";

/* One parse. No function that takes it is left out of line, so that it stays in registers. */
struct walk {
    const char *input, *input_end; /* a zero byte follows */
    const uint32_t *token;         /* the next one's offset; the list ends with that of `input_end`, twice */
    datum *node, *nodes_end;       /* the unused ones */
    const char *next_backslash;    /* strings that end before it need no unescaping */
    uint8_t *unescaped;
    const char *fault, *fault_at;
};

inline bool is_space(char c)
{
    return G_UNLIKELY(static_cast<unsigned char>(c) <= ' ') &&
           (c == ' ' || c == '\n' || c == '\r' || c == '\t');
}

inline const char *skip_space_backwards(const char *end)
{
    while (is_space(end[-1]))
        end--;
    return end;
}

inline text text_between(const char *start, const char *end)
{
    return {start, static_cast<size_t>(end - start)};
}

simdjson_really_inline bool fail(walk &walk, const char *at, const char *fault)
{
    walk.fault_at = at;
    walk.fault = fault;
    return false;
}

const char *describe(simdjson::error_code code)
{
    switch (code) {
    case simdjson::UTF8_ERROR:
        return "it is not valid UTF-8";
    case simdjson::UNCLOSED_STRING:
        return "a string is never closed";
    case simdjson::UNESCAPED_CHARS:
        return "a string holds an unescaped line break or control character";
    case simdjson::EMPTY:
        return "it holds no value";
    case simdjson::MEMALLOC:
        g_error("out of memory while parsing JSON");
    default:
        return MISPLACED;
    }
}

const char *find_backslash(const char *from, const char *end)
{
    const void *found = memchr(from, '\\', static_cast<size_t>(end - from));
    return found ? static_cast<const char *>(found) : end;
}

simdjson_really_inline const char *peek(const walk &walk)
{
    return walk.input + *walk.token;
}

simdjson_really_inline text take_token(walk &walk)
{
    const char *start = peek(walk);
    walk.token++;
    return text_between(start, skip_space_backwards(peek(walk)));
}

simdjson_really_inline bool take_punctuation(walk &walk, char wanted)
{
    if (G_UNLIKELY(*peek(walk) != wanted))
        return false;
    walk.token++;
    return true;
}

/* Returns a text with no data for a bad escape. */
text unescape(const json_parser &parser, text token, uint8_t *into)
{
    const simdjson::ondemand::raw_json_string raw(reinterpret_cast<const uint8_t *>(token.data + 1));
    std::string_view result;
    return parser.unescaper.unescape(raw, into).get(result) ? text{} : text{result.data(), result.size()};
}

simdjson_really_inline bool read_string(const json_parser &parser, walk &walk, text token, text &string)
{
    if (G_LIKELY(walk.next_backslash >= token.data + token.size)) {
        string = {token.data + 1, token.size - 2};
        return true;
    }
    string = unescape(parser, token, walk.unescaped);
    walk.unescaped += string.size;
    walk.next_backslash = find_backslash(token.data + token.size, walk.input_end);
    return string.data || fail(walk, token.data, "a string holds a bad escape");
}

/* The commonest number, checked eight digits at a time. The buffer's padding allows reading past its end. */
simdjson_really_inline bool is_plain_integer(text token)
{
    constexpr uint64_t EACH_BYTE = 0x0101010101010101;
    for (size_t at = 0; at < token.size; at += 8) {
        uint64_t bytes;
        memcpy(&bytes, token.data + at, 8);
        bytes = GUINT64_FROM_LE(bytes) ^ EACH_BYTE * '0';
        if (token.size - at < 8)
            bytes <<= 8 * (8 - (token.size - at));
        if ((bytes | (bytes + EACH_BYTE * 6)) & EACH_BYTE * 0xF0)
            return false;
    }
    return token.size == 1 || (token.size > 1 && token.data[0] != '0');
}

simdjson_really_inline bool read_scalar(const json_parser &parser, walk &walk, text token, datum &node)
{
    node.span = 1;
    node.count = 0;
    if (G_LIKELY(token.data[0] == '"')) {
        node.kind = DATUM_STRING;
        return read_string(parser, walk, token, node.text);
    }
    node.text = token;
    const std::string_view word(token.data, token.size);
    if (is_plain_integer(token))
        node.kind = DATUM_NUMBER;
    else if (word == "null")
        node.kind = DATUM_NULL;
    else if (word == "true")
        node.kind = DATUM_TRUE;
    else if (word == "false")
        node.kind = DATUM_FALSE;
    else if (json_number_is_valid(token))
        node.kind = DATUM_NUMBER;
    else
        return fail(walk, token.data, "a value is missing or malformed");
    return true;
}

simdjson_really_inline bool read_name(const json_parser &parser, walk &walk, text &name)
{
    if (G_UNLIKELY(*peek(walk) != '"'))
        return fail(walk, peek(walk), MISPLACED);
    return read_string(parser, walk, take_token(walk), name) &&
           (take_punctuation(walk, ':') || fail(walk, peek(walk), MISPLACED));
}

simdjson_really_inline char closer_of(const datum &container)
{
    return container.kind == DATUM_ARRAY ? ']' : '}';
}

simdjson_really_inline bool close_container(walk &walk, datum &container, uint32_t count)
{
    const char *closer = peek(walk);
    if (!take_punctuation(walk, closer_of(container)))
        return fail(walk, closer,
                    closer == walk.input_end ? "it ends before a bracket is closed" : MISPLACED);
    container.text = text_between(container.text.data, closer + 1);
    container.span = static_cast<uint32_t>(walk.node - &container);
    container.count = count;
    return true;
}

simdjson_really_inline bool read_document(const json_parser &parser, walk &walk)
{
    struct {
        datum *node;
        uint32_t outer_count;
        bool is_member;
    } open[JSON_MAX_DEPTH]; /* the containers that the walk is in */
    size_t depth = 0;
    uint32_t count = 0; /* of the innermost one's children */
    for (bool is_member = false;;) {
        if (G_UNLIKELY(walk.node == walk.nodes_end))
            return fail(walk, peek(walk), "it holds more than the limit of 2,000,000 values");
        datum &node = *walk.node++;
        count++;
        if (G_UNLIKELY(!is_member))
            node.name = {"", 0};
        else if (!read_name(parser, walk, node.name))
            return false;
        const text token = take_token(walk);
        if (G_LIKELY(token.data[0] != '{' && token.data[0] != '[')) {
            if (!read_scalar(parser, walk, token, node))
                return false;
        } else {
            if (depth == JSON_MAX_DEPTH)
                return fail(walk, token.data, "it is nested deeper than the limit of 128 levels");
            open[depth++] = {&node, count, is_member};
            count = 0;
            is_member = token.data[0] == '{';
            node.text = token;
            node.kind = is_member ? DATUM_OBJECT : DATUM_ARRAY;
            if (*peek(walk) != closer_of(node))
                continue;
        }
        while (depth > 0 && !take_punctuation(walk, ',')) {
            if (!close_container(walk, *open[--depth].node, count))
                return false;
            count = open[depth].outer_count;
            is_member = open[depth].is_member;
        }
        if (G_UNLIKELY(depth == 0))
            return peek(walk) == walk.input_end || fail(walk, peek(walk), "more input follows the value");
    }
}

void release_buffers(json_parser &parser)
{
    g_free(parser.buffer);
    g_free(parser.unescaped);
    g_free(parser.nodes);
    parser = json_parser();
}

/* Copies the input, and lists its tokens. */
simdjson::error_code tokenize(json_parser &parser, text input)
{
    const size_t needed = input.size + simdjson::SIMDJSON_PADDING;
    if (needed > parser.buffer_capacity || (parser.buffer_capacity > KEPT_BYTES && needed < KEPT_BYTES / 4)) {
        release_buffers(parser);
        parser.buffer_capacity = needed + needed / 2;
        parser.buffer = g_new(char, parser.buffer_capacity);
        parser.unescaped = g_new(uint8_t, parser.buffer_capacity);
        if (parser.tokenizer.allocate(parser.buffer_capacity) || parser.unescaper.allocate(0))
            return simdjson::MEMALLOC;
    }
    memcpy(parser.buffer, input.data, input.size);
    memset(parser.buffer + input.size, 0, simdjson::SIMDJSON_PADDING);
    return parser.tokenizer.implementation->stage1(reinterpret_cast<uint8_t *>(parser.buffer), input.size,
                                                   simdjson::stage1_mode::regular);
}

/* A value takes two tokens, counting its comma or closing bracket. Those may be missing, up to the depth. */
size_t reserve_nodes(json_parser &parser, size_t token_count)
{
    const size_t most = MIN(token_count / 2 + JSON_MAX_DEPTH + 2, size_t{JSON_MAX_VALUES});
    if (most > parser.node_capacity) {
        g_free(parser.nodes);
        parser.node_capacity = most + most / 2;
        parser.nodes = g_new(datum, parser.node_capacity);
    }
    return most;
}

} // namespace

json_parser *json_parser_new(void)
{
    return new json_parser();
}

void json_parser_free(json_parser *parser)
{
    if (parser)
        release_buffers(*parser);
    delete parser;
}

const datum *json_parse(json_parser *parser, text input, struct error *error)
{
    if (input.size > JSON_MAX_BYTES) {
        error_write(error, "the message has %zu bytes; the limit is %d", input.size, JSON_MAX_BYTES);
        return nullptr;
    }
    while (input.size > 0 && is_space(input.data[input.size - 1]))
        input.size--;
    if (const simdjson::error_code code = tokenize(*parser, input.size > 0 ? input : text{"", 0})) {
        error_write(error, "bad JSON: %s", describe(code));
        return nullptr;
    }
    const auto &tokens = *parser->tokenizer.implementation;
    const size_t node_count = reserve_nodes(*parser, tokens.n_structural_indexes);
    walk walk = {};
    walk.input = parser->buffer;
    walk.input_end = parser->buffer + input.size;
    walk.token = tokens.structural_indexes.get();
    walk.node = parser->nodes;
    walk.nodes_end = parser->nodes + node_count;
    walk.next_backslash = find_backslash(walk.input, walk.input_end);
    walk.unescaped = parser->unescaped;
    if (read_document(*parser, walk))
        return parser->nodes;
    error_write(error, "bad JSON after byte %td: %s", walk.fault_at - walk.input, walk.fault);
    return nullptr;
}
