#pragma once

#include "common/config/setting.h"

enum { CONFIG_LARGEST_FILE = 16 * 1024 * 1024 };

/* Fills `object` from YAML text. Errors start with "name:line", unless `name` is empty. Everything is allocated from `arena`. */
MUST_CHECK bool config_read(const char *name, struct text yaml, const struct setting_section *section,
                            void *object, struct arena *arena, struct error *error);
MUST_CHECK bool config_read_file(const char *path, const struct setting_section *section, void *object,
                                 struct arena *arena, struct error *error);

/* The content of a password file, without its BOM and final line ending, registered as a secret. NULL on
 * failure. */
const char *config_read_secret(const char *path, struct arena *arena, struct error *error);
