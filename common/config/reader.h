#pragma once

#include "common/config/setting.h"

/* Fills `object` from YAML text. Errors start with "name:line", unless `name` is empty. Everything is
 * allocated from `arena`. */
MUST_CHECK bool config_read(const char *name, struct text yaml, const struct setting_section *section,
                            void *object, struct arena *arena, struct error *error);
MUST_CHECK bool config_read_file(const char *path, const struct setting_section *section, void *object,
                                 struct arena *arena, struct error *error);

/* The content of a password file, without its BOM and final line ending, registered as a secret. NULL on
 * failure. */
const char *config_read_secret(const char *path, struct arena *arena, struct error *error);

/* The password to log in with now, so that rotating one needs no restart. Call it at each connect, from any
 * thread. `loaded` is the password that the configuration was read with, and `file` the file that it came
 * from; either may be NULL. Free the result with g_free; it is NULL if there is no password. */
char *config_current_password(const char *file, const char *loaded);
