#pragma once

#include "common/config/reader.h"
#include "common/log.h"
#include "worker/rules/decoder.h"

static inline struct decoder *start_decoder(const char *configuration)
{
    static struct rule_settings settings;
    static struct arena arena;
    struct error error;
    log_configure(LOG_LEVEL_NONE, LOG_FORMAT_PLAIN);
    if (!config_read("fuzz", text_from(configuration), &rule_settings_section, &settings, &arena, &error))
        g_error("%s", error.message);
    return decoder_new(&settings, NULL, NULL, NULL, NULL);
}
