/* Preloaded into a program, this numbers and journals every call that changes something under
 * FAULT_FOLDER, from Rust and from libhdf5 alike, and strikes one of them.
 *
 *   FAULT_JOURNAL  the file that the calls are appended to; all ranks share it, and one numbering
 *   FAULT_AT       the number of the call to strike, from 1
 *   FAULT_MODE     kill: die before it      tear: write half of it, then die
 *                  eio: fail it once        enospc: fail it and all later ones
 *                  stop: raise SIGUSR1 before it
 *   FAULT_MUTANT   a bug to plant, to show that the tests can fail; see `sync_file`
 */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* journal.py mirrors these. */
enum kind { CREATE, WRITE, TRUNCATE, SYNC, CLOSE, RENAME, LINK, REMOVE, MKDIR };
enum outcome { DONE, FAILED, STRUCK };
struct header { int64_t calls, dead; };
struct record { int64_t kind, outcome, process, inode, offset, path_len, target_len, data_len; };

struct call {
    struct record record;
    char path[PATH_MAX], target[PATH_MAX];
    const void *data;
    int dies;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int journal = -1;

static int is_set(const char *name, const char *value) {
    return getenv(name) && !strcmp(getenv(name), value);
}

/* The absolute path of `name` in `folder`, or of the descriptor itself if `name` is NULL. */
static void resolve(int folder, const char *name, char *path) {
    char link[32] = "/proc/self/cwd";
    ssize_t len = 0;
    if (folder != AT_FDCWD) snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
    if (!name || name[0] != '/') len = readlink(link, path, PATH_MAX - 2);
    if (len < 0) len = 0;
    snprintf(path + len, PATH_MAX - len, "%s%s", name && len ? "/" : "", name ? name : "");
}

/* Describes a call, and says whether it is under the folder. */
static int watch(struct call *call, enum kind kind, int fd, const char *name) {
    const char *folder = getenv("FAULT_FOLDER");
    int saved = errno;
    *call = (struct call){.record.kind = kind, .record.process = getpid()};
    resolve(fd, name, call->path);
    struct stat file;
    if (!fstatat(fd, name ? name : "", &file, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW))
        call->record.inode = file.st_ino;
    errno = saved;
    size_t len = folder ? strlen(folder) : 0;
    return len && !strncmp(call->path, folder, len) && strchr("/", call->path[len]);
}

/* Takes the lock, which keeps the journal in the order of the calls' effects, and says whether
 * the call may go ahead. */
static int begin(struct call *call) {
    struct header header = {0};
    pthread_mutex_lock(&mutex);
    if (journal < 0)
        journal = syscall(SYS_openat, AT_FDCWD, getenv("FAULT_JOURNAL"), O_RDWR | O_CLOEXEC);
    while (flock(journal, LOCK_EX))
        if (errno != EINTR) abort();
    if (pread(journal, &header, sizeof header, 0) < 0) abort();
    if (header.dead) raise(SIGKILL);
    int64_t at = getenv("FAULT_AT") ? atoll(getenv("FAULT_AT")) : 0, number = ++header.calls;
    int tears = is_set("FAULT_MODE", "tear"), is_full = is_set("FAULT_MODE", "enospc");
    int is_struck = at && (number == at || (is_full && number > at));
    header.dead = call->dies = is_struck && (tears || is_set("FAULT_MODE", "kill"));
    syscall(SYS_pwrite64, journal, &header, sizeof header, 0);
    if (is_struck && is_set("FAULT_MODE", "stop")) is_struck = raise(SIGUSR1);
    if (!is_struck) return 1;
    if (tears && call->record.kind == WRITE) {
        call->record.data_len /= 2;
        return 1;
    }
    call->record.outcome = STRUCK;
    errno = is_full ? ENOSPC : EIO;
    return 0;
}

static long end(struct call *call, long result) {
    int saved = errno;
    struct record *record = &call->record;
    if (result < 0 && record->outcome == DONE) record->outcome = FAILED;
    record->path_len = strlen(call->path);
    record->target_len = strlen(call->target);
    record->data_len = record->kind == WRITE && result > 0 ? result : 0;
    struct iovec pieces[] = {{record, sizeof *record}, {call->path, record->path_len},
                             {call->target, record->target_len},
                             {(void *)call->data, record->data_len}};
    lseek(journal, 0, SEEK_END);
    if (syscall(SYS_writev, journal, pieces, 4) < 0) abort();
    if (call->dies) raise(SIGKILL);
    flock(journal, LOCK_UN);
    pthread_mutex_unlock(&mutex);
    errno = saved;
    return result;
}

#define GUARDED(call, ...) end(call, begin(call) ? syscall(__VA_ARGS__) : -1)
#define MAYBE_GUARDED(is_watched, call, ...) \
    ((is_watched) ? GUARDED(call, __VA_ARGS__) : syscall(__VA_ARGS__))

static long note_new_inode(struct call *call, long result) {
    struct stat file;
    if (result >= 0 && !stat(call->path, &file)) call->record.inode = file.st_ino;
    return end(call, result);
}

static int open_file(int folder, const char *name, int flags, mode_t mode) {
    struct call call;
    int is_watched = flags & (O_CREAT | O_TRUNC) && watch(&call, CREATE, folder, name);
    if (!is_watched || (call.record.inode && !(flags & O_TRUNC)))
        return syscall(SYS_openat, folder, name, flags, mode);
    if (call.record.inode) call.record.kind = TRUNCATE;
    if (!begin(&call)) return note_new_inode(&call, -1);
    /* Another rank may have made the file meanwhile, and then this call changes nothing. */
    if (flags & O_APPEND && !(flags & O_TRUNC) && !access(call.path, F_OK))
        call.record.outcome = FAILED;
    return note_new_inode(&call, syscall(SYS_openat, folder, name, flags, mode));
}

#define OPEN(function, folder, ...)                                \
    int function(__VA_ARGS__, int flags, ...) {                    \
        va_list rest;                                              \
        va_start(rest, flags);                                     \
        mode_t mode = va_arg(rest, mode_t);                        \
        va_end(rest);                                              \
        return open_file(folder, name, flags, mode);               \
    }
OPEN(open, AT_FDCWD, const char *name)
OPEN(open64, AT_FDCWD, const char *name)
OPEN(openat, folder, int folder, const char *name)
OPEN(openat64, folder, int folder, const char *name)

static ssize_t write_now(int fd, const void *data, size_t len, off_t offset) {
    struct call call;
    if (!watch(&call, WRITE, fd, NULL)) return syscall(SYS_pwrite64, fd, data, len, offset);
    call.data = data, call.record.data_len = len, call.record.offset = offset;
    return GUARDED(&call, SYS_pwrite64, fd, data, call.record.data_len, offset);
}

/* A checkpoint writes a shard's data, syncs, writes its status and syncs again. These serve the
 * mutants that upset this order, in a process with one thread and one shard. */
static int is_between_syncs;
static struct held_write { int fd; void *data; size_t len; off_t offset; } held[4096];
static size_t held_count;

static int is_shard(int fd) {
    char path[PATH_MAX];
    resolve(fd, NULL, path);
    return strstr(path, "/shard-") != NULL;
}

ssize_t pwrite(int fd, const void *data, size_t len, off_t offset) {
    if (!is_set("FAULT_MUTANT", "status-first") || is_between_syncs || !is_shard(fd))
        return write_now(fd, data, len, offset);
    if (held_count == sizeof held / sizeof *held) abort();
    held[held_count++] = (struct held_write){fd, memcpy(malloc(len), data, len), len, offset};
    return len;
}

ssize_t pwrite64(int fd, const void *data, size_t len, off64_t offset) {
    return pwrite(fd, data, len, offset);
}

ssize_t write(int fd, const void *data, size_t len) {
    struct call call;
    if (!watch(&call, WRITE, fd, NULL)) return syscall(SYS_write, fd, data, len);
    call.data = data, call.record.data_len = len;
    int goes_ahead = begin(&call), error = errno;
    /* Ranks append to one file, so its end is known only under the lock. */
    call.record.offset = lseek(fd, 0, fcntl(fd, F_GETFL) & O_APPEND ? SEEK_END : SEEK_CUR);
    errno = error;
    return end(&call, goes_ahead ? syscall(SYS_write, fd, data, call.record.data_len) : -1);
}

/* Rust copies files with these, and with `write` where the file system has neither. */
#define UNSUPPORTED_IF_WATCHED(fd, ...) \
    struct call call;                   \
    return watch(&call, WRITE, fd, NULL) ? (errno = ENOSYS, -1) : syscall(__VA_ARGS__)

ssize_t copy_file_range(int from, off64_t *at, int to, off64_t *to_at, size_t len, unsigned flags) {
    UNSUPPORTED_IF_WATCHED(to, SYS_copy_file_range, from, at, to, to_at, len, flags);
}

ssize_t sendfile64(int to, int from, off64_t *at, size_t len) {
    UNSUPPORTED_IF_WATCHED(to, SYS_sendfile, to, from, at, len);
}

int ftruncate(int fd, off_t len) {
    struct call call;
    int is_watched = watch(&call, TRUNCATE, fd, NULL);
    call.record.offset = len;
    return MAYBE_GUARDED(is_watched, &call, SYS_ftruncate, fd, len);
}

int ftruncate64(int fd, off64_t len) { return ftruncate(fd, len); }

static int sync_file(int fd, long number) {
    struct call call;
    struct stat file;
    if (!watch(&call, SYNC, fd, NULL) || fstat(fd, &file)) return syscall(number, fd);
    if (is_set("FAULT_MUTANT", S_ISDIR(file.st_mode) ? "no-folder-sync" : "no-file-sync")) return 0;
    if (number == SYS_fdatasync && is_shard(fd)) {
        is_between_syncs = !is_between_syncs;
        if (is_between_syncs && is_set("FAULT_MUTANT", "no-data-sync")) return 0;
        if (!is_between_syncs && held_count) {
            struct call status_sync = call;
            GUARDED(&status_sync, number, fd);
            for (struct held_write *late = held; held_count; late++, held_count--) {
                write_now(late->fd, late->data, late->len, late->offset);
                free(late->data);
            }
        }
    }
    /* The journal stands in for the disk, so the real one need not be waited for. */
    return end(&call, begin(&call) ? 0 : -1);
}

int fsync(int fd) { return sync_file(fd, SYS_fsync); }
int fdatasync(int fd) { return sync_file(fd, SYS_fdatasync); }

/* As on Linux, a close that fails has closed all the same. */
int close(int fd) {
    struct call call;
    if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY || !watch(&call, CLOSE, fd, NULL))
        return syscall(SYS_close, fd);
    int succeeds = begin(&call);
    long result = syscall(SYS_close, fd);
    return end(&call, succeeds ? result : -1);
}

int renameat2(int folder, const char *name, int new_folder, const char *new_name, unsigned flags) {
    struct call call;
    int is_watched = watch(&call, RENAME, folder, name);
    resolve(new_folder, new_name, call.target);
    return MAYBE_GUARDED(is_watched, &call, SYS_renameat2, folder, name, new_folder, new_name, flags);
}

int linkat(int folder, const char *name, int new_folder, const char *new_name, int flags) {
    struct call call;
    int is_watched = watch(&call, LINK, folder, name);
    resolve(new_folder, new_name, call.target);
    return MAYBE_GUARDED(is_watched, &call, SYS_linkat, folder, name, new_folder, new_name, flags);
}

int unlinkat(int folder, const char *name, int flags) {
    struct call call;
    int is_watched = watch(&call, REMOVE, folder, name) && call.record.inode;
    return MAYBE_GUARDED(is_watched, &call, SYS_unlinkat, folder, name, flags);
}

int mkdirat(int folder, const char *name, mode_t mode) {
    struct call call;
    if (!watch(&call, MKDIR, folder, name) || call.record.inode)
        return syscall(SYS_mkdirat, folder, name, mode);
    return note_new_inode(&call, begin(&call) ? syscall(SYS_mkdirat, folder, name, mode) : -1);
}

int renameat(int from, const char *a, int to, const char *b) { return renameat2(from, a, to, b, 0); }
int rename(const char *a, const char *b) { return renameat2(AT_FDCWD, a, AT_FDCWD, b, 0); }
int link(const char *a, const char *b) { return linkat(AT_FDCWD, a, AT_FDCWD, b, 0); }
int unlink(const char *name) { return unlinkat(AT_FDCWD, name, 0); }
int rmdir(const char *name) { return unlinkat(AT_FDCWD, name, AT_REMOVEDIR); }
int mkdir(const char *name, mode_t mode) { return mkdirat(AT_FDCWD, name, mode); }
