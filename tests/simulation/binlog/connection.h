#pragma once

#include <stdint.h>

/* The primary's, as the product works it out. */
uint64_t connection_primary_identity(void);
