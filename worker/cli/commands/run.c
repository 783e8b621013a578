#include "worker/cli/command.h"
#include "worker/service/service.h"

static gboolean dry_run;

static enum exit_status run(const struct invocation *invocation)
{
    const struct configuration *configuration = invocation->configuration;
    struct error error;
    if (!configuration_validate_service(configuration, &error))
        return command_fail(EXIT_USAGE, &error);
    log_configure(configuration->log.level, configuration->log.format);
    return service_run(configuration, dry_run, &error) ? EXIT_OK : command_fail(EXIT_FAILED, &error);
}

static const GOptionEntry options[] = {
    {"dry-run", 0, 0, G_OPTION_ARG_NONE, &dry_run, "Count the deletes and writes, without making them", NULL},
    {0},
};

COMMAND(run_command) = {.name = "run", .summary = "Run the service", .options = options, .run = run};
