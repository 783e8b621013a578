#pragma once

#include <glib.h>
#include <stdint.h>

#include "common/write/message.h"

/* A sender's wait for its write messages. Each gets a receipt, which the worker stores in the transaction
 * that applies it, so nothing that befalls a source or a checkpoint can make a lost message look landed. */

enum { RECEIPTS_PREFIX_DIGITS = 24, RECEIPTS_DEFAULT_TIMEOUT_MS = 30 * 1000 };

struct receipts;

/* Runs the statement, and calls receipts_add_row for each of its rows. */
typedef bool receipts_query(void *context, const char *sql, struct receipts *receipts, struct error *error);

struct receipts {
    receipts_query *query;
    void *context;
    char prefix[RECEIPTS_PREFIX_DIGITS + 1];
    int64_t last_letter_before; /* no letter up to this id can be ours */

    /* The latest answer. */
    bool is_autocommit;
    int64_t last_letter;
    size_t landed;
    GTree *reasons; /* of the refused messages, by their number */
};

/* Call it before sending: it fails if there would be no way to learn the outcome. Clear it either way. */
MUST_CHECK bool receipts_open(struct receipts *receipts, receipts_query *query, void *context,
                              struct error *error);
void receipts_clear(struct receipts *receipts);

/* The message, which `parsed` came from, with the receipt of that number. Its data is NULL on failure. */
struct text receipts_attach(const struct receipts *receipts, uint32_t number, struct text message,
                            const struct write_message *parsed, struct arena *arena, struct error *error);

void receipts_add_row(struct receipts *receipts, const char *name, const char *value);

/* True once `count` messages have landed or were refused. Otherwise the outcome of some is unknown. */
MUST_CHECK bool receipts_wait(struct receipts *receipts, size_t count, int64_t timeout_ms,
                              struct error *error);
