#include <stdio.h>

#include "common/json/output.h"
#include "common/secret.h"
#include "worker/cli/command.h"
#include "worker/cli/diagnosis/server_status.h"
#include "worker/cli/diagnosis/service_status.h"
#include "worker/cli/diagnosis/status_page.h"

static gboolean as_json;

static enum exit_status run(const struct invocation *invocation)
{
    struct address address = invocation->configuration->http.address;
    struct error error;
    cJSON *status = service_status_fetch(address, &error);
    bool is_running = status;
    if (!is_running)
        status = cJSON_CreateObject();
    cJSON_AddBoolToObject(status, "running", is_running);
    if (!is_running) {
        error_prepend(&error, "http.listen is %s", address.name);
        cJSON_AddStringToObject(status, "error", error.message);
        server_status_describe(invocation->configuration, status);
        secret_redact_json(status);
    }
    if (as_json) {
        json_print(status);
    } else {
        g_autoptr(GString) page = g_string_new(NULL);
        status_page_render(status, page);
        fputs(page->str, stdout);
        cJSON_Delete(status);
    }
    return is_running ? EXIT_OK : EXIT_FAILED;
}

static const GOptionEntry options[] = {
    {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Print it as JSON", NULL},
    {0},
};

COMMAND(status_command) = {
    .name = "status",
    .summary = "Show lag, the oldest pending work, the WAL, dead letters and each server's state",
    .options = options,
    .run = run,
};
