/* The parser of json.h, over simdjson's On-Demand interface. */
#ifndef NDEBUG
#define NDEBUG /* simdjson's assertions are on its hot path; UBSan still reports one that doesn't hold */
#endif
#include <simdjson.h>

#include <cstring>
#include <glib.h>

extern "C" {
#include "common/json/json.h"
}

namespace ondemand = simdjson::ondemand;

struct json_parser {
    ondemand::parser simd;
    char *buffer;
    size_t buffer_capacity;
    datum *nodes;
    size_t node_count, node_capacity;

    /* The parse under way. */
    const text *skipped;
    size_t skipped_count;
    const char *next_backslash; /* strings that end before it need no unescaping */
    const char *input_end;
    const char *read_to; /* the end of the last value read */
    const char *fault;
};

namespace
{

/* Buffers grown past this for one huge message are given back when an ordinary one follows. */
constexpr size_t KEPT_BYTES = size_t{4} * 1024 * 1024;

inline bool is_space(char c)
{
    return static_cast<unsigned char>(c) <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t');
}

inline const char *skip_space(const char *at)
{
    while (is_space(*at))
        at++;
    return at;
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

bool fail(json_parser &parser, const char *fault)
{
    parser.fault = fault;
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
    case simdjson::STRING_ERROR:
        return "a string holds a bad escape";
    case simdjson::MEMALLOC:
        g_error("out of memory while parsing JSON");
    default:
        return "a comma, colon, quote or bracket is missing or misplaced";
    }
}

inline bool succeeded(json_parser &parser, simdjson::error_code code)
{
    return G_LIKELY(code == simdjson::SUCCESS) || fail(parser, describe(code));
}

void find_backslash(json_parser &parser, const char *from)
{
    const void *found = memchr(from, '\\', static_cast<size_t>(parser.input_end - from));
    parser.next_backslash = found ? static_cast<const char *>(found) : parser.input_end;
}

/* Takes simdjson's unescaped copy of the string that ends at `end`. */
bool take_unescaped(json_parser &parser, simdjson::simdjson_result<std::string_view> result, const char *end,
                    text &out)
{
    std::string_view unescaped;
    if (!succeeded(parser, std::move(result).get(unescaped)))
        return false;
    out = {unescaped.data(), unescaped.size()};
    find_backslash(parser, end);
    return true;
}

bool grow_nodes(json_parser &parser)
{
    if (parser.node_capacity == JSON_MAX_VALUES)
        return fail(parser, "it holds more than the limit of 2,000,000 values");
    parser.node_capacity = MIN(parser.node_capacity * 2 + 256, size_t{JSON_MAX_VALUES});
    parser.nodes = g_renew(datum, parser.nodes, parser.node_capacity);
    return true;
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

/* simdjson checks no number or word that it isn't asked to convert. */
simdjson_really_inline bool read_scalar(json_parser &parser, ondemand::value &value, datum &node)
{
    const text token = node.text;
    if (token.data[0] == '"') {
        node.kind = DATUM_STRING;
        node.text = {token.data + 1, token.size - 2};
        if (G_UNLIKELY(parser.next_backslash < token.data + token.size))
            return take_unescaped(parser, value.get_string(), token.data + token.size, node.text);
        return succeeded(parser, value.get_raw_json_string().error());
    }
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
        return fail(parser, "a value is missing or malformed");
    return true;
}

bool read_container(json_parser &parser, ondemand::value &value, size_t index, int depth);

simdjson_really_inline bool read_value(json_parser &parser, ondemand::value &value, text name, int depth)
{
    if (G_UNLIKELY(parser.node_count == parser.node_capacity) && !grow_nodes(parser))
        return false;
    const std::string_view token = value.raw_json_token();
    const size_t index = parser.node_count++;
    datum &node = parser.nodes[index];
    node.name = name;
    node.text = text_between(token.data(), skip_space_backwards(token.data() + token.size()));
    node.span = 1;
    node.count = 0;
    const char *token_end = node.text.data + node.text.size;
    if (token.data()[0] == '{' || token.data()[0] == '[') {
        parser.read_to = token_end;
        return read_container(parser, value, index, depth + 1);
    }
    if (!read_scalar(parser, value, node))
        return false;
    parser.read_to = token_end;
    return true;
}

/* The name ends at the quote before the colon that precedes the value. */
inline bool read_name(json_parser &parser, ondemand::field &field, text &name)
{
    const char *colon = skip_space_backwards(field.value().raw_json_token().data()) - 1;
    const char *quote = skip_space_backwards(colon) - 1;
    if (G_UNLIKELY(parser.next_backslash < quote))
        return take_unescaped(parser, field.unescaped_key(), quote, name);
    name = text_between(field.key().raw(), quote);
    return true;
}

bool read_members(json_parser &parser, ondemand::object &object, int depth, uint32_t &count)
{
    for (auto result : object) {
        if (!succeeded(parser, result.error()))
            return false;
        ondemand::field &field = result.value_unsafe();
        text name;
        if (!read_name(parser, field, name) || !read_value(parser, field.value(), name, depth))
            return false;
        count++;
    }
    return true;
}

bool read_elements(json_parser &parser, ondemand::value &value, int depth, uint32_t &count)
{
    ondemand::array array;
    if (!succeeded(parser, value.get_array().get(array)))
        return false;
    for (auto result : array) {
        if (!succeeded(parser, result.error()) || !read_value(parser, result.value_unsafe(), {"", 0}, depth))
            return false;
        count++;
    }
    return true;
}

bool is_skipped(const json_parser &parser, text name)
{
    for (size_t i = 0; i < parser.skipped_count; i++) {
        if (text_equal(parser.skipped[i], name))
            return true;
    }
    return false;
}

bool skip_object(json_parser &parser, ondemand::object &object, datum &node)
{
    std::string_view source;
    if (!succeeded(parser, object.raw_json().get(source)))
        return false;
    /* Some releases include the token after the object. */
    const size_t brace = source.rfind('}');
    if (brace == std::string_view::npos || source.data() + brace >= parser.input_end)
        return fail(parser, describe(simdjson::TAPE_ERROR));
    node.kind = DATUM_SKIPPED;
    node.text = {source.data(), brace + 1};
    parser.read_to = source.data() + brace + 1;
    if (parser.next_backslash < parser.read_to)
        find_backslash(parser, parser.read_to);
    return true;
}

bool read_container(json_parser &parser, ondemand::value &value, size_t index, int depth)
{
    if (depth > JSON_MAX_DEPTH)
        return fail(parser, "it is nested deeper than the limit of 128 levels");
    const bool is_object = parser.nodes[index].text.data[0] == '{';
    uint32_t count = 0;
    if (is_object) {
        ondemand::object object;
        if (!succeeded(parser, value.get_object().get(object)))
            return false;
        if (depth == 2 && is_skipped(parser, parser.nodes[index].name))
            return skip_object(parser, object, parser.nodes[index]);
        if (!read_members(parser, object, depth, count))
            return false;
    } else if (!read_elements(parser, value, depth, count)) {
        return false;
    }
    parser.read_to = skip_space(parser.read_to) + 1;
    if (parser.read_to > parser.input_end)
        return fail(parser, "it ends before an array is closed");
    datum &node = parser.nodes[index];
    node.kind = is_object ? DATUM_OBJECT : DATUM_ARRAY;
    node.text = text_between(node.text.data, parser.read_to);
    node.span = static_cast<uint32_t>(parser.node_count - index);
    node.count = count;
    return true;
}

void release_buffers(json_parser &parser)
{
    g_clear_pointer(&parser.buffer, g_free);
    g_clear_pointer(&parser.nodes, g_free);
    parser.buffer_capacity = parser.node_capacity = 0;
}

/* Brackets around the copy make the root an ordinary value, whatever its kind. */
void load_input(json_parser &parser, text input)
{
    const size_t needed = input.size + 2 + simdjson::SIMDJSON_PADDING;
    if (parser.buffer_capacity > KEPT_BYTES && needed < KEPT_BYTES / 4) {
        release_buffers(parser);
        parser.simd = ondemand::parser();
    }
    if (needed > parser.buffer_capacity) {
        g_free(parser.buffer);
        parser.buffer_capacity = needed + needed / 2;
        parser.buffer = static_cast<char *>(g_malloc(parser.buffer_capacity));
    }
    parser.buffer[0] = '[';
    memcpy(parser.buffer + 1, input.data, input.size);
    parser.buffer[input.size + 1] = ']';
    memset(parser.buffer + input.size + 2, 0, simdjson::SIMDJSON_PADDING);
    parser.input_end = parser.buffer + 1 + input.size;
    parser.read_to = nullptr;
    parser.node_count = 0;
    find_backslash(parser, parser.buffer);
}

bool read_document(json_parser &parser)
{
    const size_t size = static_cast<size_t>(parser.input_end - parser.buffer) + 1;
    ondemand::document document;
    ondemand::array brackets;
    if (!succeeded(parser, parser.simd.iterate(parser.buffer, size, parser.buffer_capacity).get(document)) ||
        !succeeded(parser, document.get_array().get(brackets)))
        return false;
    parser.read_to = parser.buffer + 1;
    auto first = brackets.begin();
    if (!(first != brackets.end()))
        return fail(parser, "it holds no value");
    auto root = *first;
    if (!succeeded(parser, root.error()) || !read_value(parser, root.value_unsafe(), {"", 0}, 0))
        return false;
    return skip_space(parser.read_to) == parser.input_end || fail(parser, "more input follows the value");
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

const datum *json_parse_skipping(json_parser *parser, text input, const text *skipped, size_t skipped_count,
                                 struct error *error)
{
    if (input.size > JSON_MAX_BYTES) {
        error_write(error, "the message has %zu bytes; the limit is %d", input.size, JSON_MAX_BYTES);
        return nullptr;
    }
    load_input(*parser, input.size > 0 ? input : text{"", 0});
    parser->skipped = skipped;
    parser->skipped_count = skipped_count;
    if (read_document(*parser))
        return parser->nodes;
    if (parser->read_to)
        error_write(error, "bad JSON after byte %td: %s",
                    MIN(parser->read_to, parser->input_end) - parser->buffer - 1, parser->fault);
    else
        error_write(error, "bad JSON: %s", parser->fault);
    return nullptr;
}

const datum *json_parse(json_parser *parser, text input, struct error *error)
{
    return json_parse_skipping(parser, input, nullptr, 0, error);
}
