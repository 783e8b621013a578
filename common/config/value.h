#pragma once

#include "common/config/setting.h"

/* "250ms", "1.5s", "10 min", "1h30m", "7d". Only 0 needs no unit. */
MUST_CHECK bool value_parse_duration(const char *text, int64_t *milliseconds, struct error *error);
/* A time with its zone ("2026-03-01T08:00:00Z"), or a duration, which means that long before `now_ms`. */
MUST_CHECK bool value_parse_time(const char *text, int64_t now_ms, int64_t *wall_ms, struct error *error);

/* Reads a setting of any single-valued type into its field, within the setting's limits. */
MUST_CHECK bool value_parse(const struct setting *setting, const char *text, void *field, struct arena *arena,
                            struct error *error);

/* Replaces each ${NAME} from the environment; $${ stands for ${. Returns NULL if a variable is unset. */
const char *value_expand(const char *text, struct arena *arena, struct error *error);

/* The candidate (the list ends with NULL) that `word` may be a slip for: one that differs in at most a third
 * of its letters, or where one is part of the other. NULL if there is none. */
const char *value_nearest(const char *word, const char *const *candidates);
/* Ends the error with that candidate, or else with `otherwise`, unless it is NULL, and all of them. */
void value_suggest(struct error *error, const char *word, const char *const *candidates,
                   const char *otherwise);
