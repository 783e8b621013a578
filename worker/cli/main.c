#include <errno.h>
#include <event2/event.h>
#include <event2/thread.h>
#include <locale.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "common/background.h"
#include "common/descriptors.h"
#include "worker/cli/command.h"

/* libevent would write to stderr itself, outside the log's format. */
static void log_for_libevent(int severity, const char *message)
{
    log_write(severity >= EVENT_LOG_WARN ? LOG_LEVEL_WARNING : LOG_LEVEL_DEBUG, "libevent: %s", message);
}

int main(int count, char **arguments)
{
    /* Arguments and output are UTF-8, whatever the environment says. */
    setlocale(LC_CTYPE, "C.UTF-8");
    /* A closed socket or a file at its size limit is then an error to handle, not a reason to die. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* Left alone, glibc raises these after large frees, and then keeps a backlog's memory for good. */
    mallopt(M_TRIM_THRESHOLD, 8 * 1024 * 1024);
    mallopt(M_MMAP_THRESHOLD, 4 * 1024 * 1024);
    descriptors_raise_limit();
    evthread_use_pthreads();
    event_set_log_callback(log_for_libevent);

    enum exit_status status = command_dispatch(count, arguments);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        if (errno != EPIPE)
            log_error("cannot write the output: %s", g_strerror(errno));
        status = EXIT_FAILED;
    }
    if (background_has_detached()) /* it may be connecting, with what the libraries free at the exit */
        _exit((int)status);
    return status;
}
