#pragma once

#include "worker/sources/kafka/kafka_source.h"

/* Says why work is overdue, as far as the engine shows it. `is_unread` if it has yet to be read. */
void overdue_explain(const struct kafka_source *source, const struct invalidate_settings *settings,
                     bool is_unread, struct error *cause);
