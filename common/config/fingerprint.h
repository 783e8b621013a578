#pragma once

#include "common/config/setting.h"

/* A hash of a section's values, to tell whether two files say the same. The order of a list doesn't count. */
uint64_t setting_section_fingerprint(const struct setting_section *section, const void *object);
