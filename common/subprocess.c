#include "common/subprocess.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/descriptors.h"

enum { EXIT_POLL_US = 2000 };

struct child {
    pid_t id;
    int output;
    int timeout_ms;
    int64_t deadline_ms;
};

/* Not g_spawn, whose children inherit the blocked signals of a librdkafka thread. Returns an errno. */
static int spawn(char *const *arguments, int output, pid_t *id)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
    int failure = posix_spawnp(id, arguments[0], &files, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return failure;
}

static bool has_time(const struct child *child, struct error *error)
{
    return clock_monotonic_ms() < child->deadline_ms ||
           error_set(error, "it did not finish within %d s", child->timeout_ms / 1000);
}

static bool read_output(const struct child *child, GString *output, size_t most_bytes, struct error *error)
{
    while (has_time(child, error)) {
        struct pollfd readable = {.fd = child->output, .events = POLLIN};
        if (poll(&readable, 1, (int)MAX(child->deadline_ms - clock_monotonic_ms(), 0)) <= 0)
            continue;
        char piece[4096];
        ssize_t size = read(child->output, piece, sizeof piece);
        if (size == 0)
            return true;
        g_string_append_len(output, piece, MAX(size, 0));
        if (output->len > most_bytes)
            return error_set(error, "it printed more than %zu bytes", most_bytes);
    }
    return false;
}

/* A host program that reaps every child leaves no status, and `status` as it was. */
static bool await_exit(const struct child *child, int *status, struct error *error)
{
    while (waitpid(child->id, status, WNOHANG) == 0) {
        if (!has_time(child, error))
            return false;
        g_usleep(EXIT_POLL_US);
    }
    return true;
}

/* The program's own children become ours if we are a container's first process. */
static void kill_group(pid_t group)
{
    if (kill(-group, SIGKILL) != 0)
        return;
    while (waitpid(-group, NULL, 0) > 0 || errno == EINTR) {
    }
}

static bool follow(const struct child *child, GString *output, size_t most_bytes, struct error *error)
{
    int status = 0;
    if (!read_output(child, output, most_bytes, error) || !await_exit(child, &status, error)) {
        kill_group(child->id);
        return false;
    }
    if (WIFSIGNALED(status))
        return error_set(error, "it was ended by signal %d", WTERMSIG(status));
    return WEXITSTATUS(status) == 0 || error_set(error, "it exited with status %d", WEXITSTATUS(status));
}

char *subprocess_capture(char *const *arguments, int timeout_ms, size_t most_bytes, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        descriptors_explain(errno, error);
        return NULL;
    }
    struct child child = {
        .output = ends[0], .timeout_ms = timeout_ms, .deadline_ms = clock_monotonic_ms() + timeout_ms};
    int failure = spawn(arguments, ends[1], &child.id);
    close(ends[1]);
    GString *output = g_string_new(NULL);
    bool has_worked = failure ? error_set(error, "cannot run %s: %s", arguments[0], g_strerror(failure))
                              : follow(&child, output, most_bytes, error);
    close(ends[0]);
    return g_string_free(output, !has_worked);
}
