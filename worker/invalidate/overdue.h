#pragma once

#include "worker/invalidate/pipeline.h"

/* Says why work is overdue, as far as the pipeline shows it. `is_unread` if it has yet to be read. */
void overdue_explain(const struct pipeline *pipeline, const struct invalidate_settings *settings,
                     bool is_unread, struct error *cause);
