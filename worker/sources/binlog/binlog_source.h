#pragma once

#include "common/key_names.h"
#include "worker/engine/engine.h"

/* The binlog as a source. In the service, live.h adds the live reading. */

struct redo_reader *binlog_redo_reader_new(struct event_base *base,
                                           const struct configuration *configuration);
/* Later readings are for this configuration's rules. */
void binlog_redo_reader_reload(struct redo_reader *reader, const struct configuration *configuration);
/* Whether it has got further since the last call, be it only past changes of other tables. */
bool binlog_redo_reader_take_progress(struct redo_reader *reader);
/* Whether its last attempt on MySQL failed, and why. */
bool binlog_redo_reader_is_failing(const struct redo_reader *reader, struct error *cause);

/* Adds to a stream in Redis, which keeps about the newest thousand. */
#define BINLOG_DEAD_LETTERS_KEY OWN_KEY_PREFIX "dead-letters"
struct dead_letters *binlog_dead_letters_new(struct event_base *base,
                                             const struct configuration *configuration);
/* A letter names the rules under which it was made, since workers with other rules may share the stream. */
void binlog_dead_letters_reload(struct dead_letters *queue, const struct configuration *configuration);
uint32_t binlog_dead_letters_owner(const struct configuration *configuration);

/* The names must last as long as the configuration. */
struct source_follower *binlog_follower_new(const struct configuration *configuration, const char *database,
                                            const char *table, struct event_base *base,
                                            const struct follower_events *events);
