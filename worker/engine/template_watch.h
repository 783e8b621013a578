#pragma once

#include <event2/event.h>

#include "worker/config/configuration.h"
#include "worker/engine/pending/tally.h"

/* Counts the keys that each template finds, and names a template that finds none.
 *
 * Redis gives one count for a whole command, so a template is counted only while its keys are sent apart from
 * the rest of its rule's: until it has found one, and after that in a sample of the batches. Misses alone
 * prove little, since most rows may not be cached, so Redis is searched for a key of the template's form. */

struct template_watch *template_watch_new(struct event_base *base, struct tallies *tallies);
/* No op may still have one of its tallies. */
void template_watch_free(struct template_watch *watch);

/* Watches this configuration's templates from now on, and holds it. Counts go by name, so they carry over. */
void template_watch_load(struct template_watch *watch, const struct configuration *configuration);

/* The tally for the effect's op. */
struct rule_tally *template_watch_tally(const struct template_watch *watch, const struct effect *effect);
void template_watch_end_batch(struct template_watch *watch);

/* An array with an object for each template. */
cJSON *template_watch_describe(const struct template_watch *watch);
