/* Runs a fuzz target on the files named, for builds without libFuzzer. */
#include <glib.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int main(int count, char **paths)
{
    g_assert(count > 1);
    for (int i = 1; i < count; i++) {
        g_autofree char *content = NULL;
        size_t size = 0;
        if (!g_file_get_contents(paths[i], &content, &size, NULL))
            g_error("cannot read %s", paths[i]);
        LLVMFuzzerTestOneInput((const uint8_t *)content, size);
    }
    return 0;
}
