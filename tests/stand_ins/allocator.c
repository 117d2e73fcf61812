/* An allocator for LD_PRELOAD, as tcmalloc and jemalloc are used. It reports when it is given a certain name to free. */
#include <string.h>
#include <unistd.h>

void __libc_free(void *);

void free(void *block) {
    if (block && !strncmp(block, "add(float*)", 11)) write(1, "freed\n", 6);
    __libc_free(block);
}
