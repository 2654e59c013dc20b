/* Preloaded into a program, this makes each round of a merge last SLOW_MERGE_SECONDS. */
#define _GNU_SOURCE
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int fd) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".part"))
        for (unsigned left = atoi(getenv("SLOW_MERGE_SECONDS")); left;) left = sleep(left);
    return syscall(SYS_fdatasync, fd);
}
