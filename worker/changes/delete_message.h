#pragma once

#include "worker/changes/change.h"

/* The delete-cache message that applications send. schemas/delete-cache.schema.json describes its JSON forms.
 */

enum delete_item { DELETE_ITEM_KEY, DELETE_ITEM_TAG, DELETE_ITEM_PREFIX };

struct delete_visitor {
    /* `delay_ms` is negative unless the message states one. A failure doesn't stop the visits. */
    bool (*visit)(void *context, enum delete_item item, struct text name, int64_t delay_ms,
                  struct error *error);
    void *context;
    int64_t longest_delay_ms;
};

/* Visits all that the message names. A faulty one returns false with its first fault, after its sound parts
 * have been visited. Both calls end the parser's last event. */
MUST_CHECK bool delete_message_read(struct change_parser *parser, struct text message,
                                    const struct delete_visitor *visitor, struct error *error);

/* True for JSON that is meant as a delete-cache message, whether sound or not. */
bool delete_message_recognise(struct change_parser *parser, struct text message);
