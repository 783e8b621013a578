#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The pending work, and the memory that it takes. */
struct budget {
    size_t used;
    size_t limit;
    size_t open_ops;
    void (*relieved)(void *context); /* optional: it has stopped being full */
    void *context;
};

static inline bool budget_is_full(const struct budget *budget)
{
    return budget->used >= budget->limit;
}

static inline void budget_give_back(struct budget *budget, size_t bytes)
{
    bool was_full = budget_is_full(budget);
    budget->used -= bytes;
    if (was_full && !budget_is_full(budget) && budget->relieved)
        budget->relieved(budget->context);
}
