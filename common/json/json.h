#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/datum.h"
#include "common/error.h"

/* Reads one JSON message into a datum. */

enum {
    JSON_MAX_BYTES = 64 * 1024 * 1024,
    JSON_MAX_VALUES = 2 * 1000 * 1000,
    JSON_MAX_DEPTH = 128, /* MySQL allows a JSON column 100 levels, and Maxwell embeds it */
};

/* Holds the buffers that parses reuse. One thread at a time. */
struct json_parser;

struct json_parser *json_parser_new(void);
void json_parser_free(struct json_parser *parser);

/*
 * Parses exactly one JSON value of any kind. Returns NULL with the cause for bad syntax, bad UTF-8, trailing
 * input or a passed limit. The nodes belong to the parser, which copies the input, and last until its next
 * parse. A name that occurs twice in an object is listed twice.
 */
const struct datum *json_parse(struct json_parser *parser, struct text input, struct error *error);

/*
 * As json_parse, but a top-level member that is an object and has one of the `skipped` names becomes a single
 * DATUM_SKIPPED node. Give its text to another parser if it turns out to be needed.
 */
const struct datum *json_parse_skipping(struct json_parser *parser, struct text input,
                                        const struct text *skipped, size_t skipped_count,
                                        struct error *error);

/* True if `node` is a number written as a whole number that fits. */
bool json_integer(const struct datum *node, int64_t *value);

/* "a string", "an array" and so on, for error messages. */
const char *json_kind_name(enum datum_kind kind);

/* True if `token` is a number by JSON's grammar, which also makes it a safe SQL literal. */
bool json_number_is_valid(struct text token);
