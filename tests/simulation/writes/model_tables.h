/* A model of the tables that the messages change. Each message's number stands for a group with a step, two
 * extremes and a versioned upsert or delete. The product parses and merges them, and the model runs its
 * steps. */
#pragma once

#include <stddef.h>

void model_tables_begin(void);
void model_tables_take_snapshot(void);
void model_tables_fail_over(void);

/* Runs those messages as one transaction. */
void model_tables_apply(const int *numbers, size_t count);
/* The rows must be what those messages make them. */
void model_tables_check(const int *landed, size_t count);
