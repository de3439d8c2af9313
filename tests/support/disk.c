/* A disk that can be slow, full or broken, and can lose power. See disk.py.
 *
 * It acts on the files under DISK_ROOT, as the files in DISK_CONTROL tell it to.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ({ static __typeof__(&name) f; f ? f : (f = dlsym(RTLD_NEXT, #name)); })
#define MOST_FILES 4096

static const char *root, *control;
static long delay_us;

__attribute__((constructor)) static void start(void) {
    root = getenv("DISK_ROOT");
    control = getenv("DISK_CONTROL");
    if (getenv("DISK_SYNC_MS")) delay_us = atof(getenv("DISK_SYNC_MS")) * 1000;
}

static int is_set(const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", control, name);
    return access(path, F_OK) == 0;
}

static void set(const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", control, name);
    close(open(path, O_CREAT | O_WRONLY, 0600));
}

static int is_ours(int fd) {
    char link[64], path[PATH_MAX] = "";
    if (!root || !control) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strncmp(path, root, strlen(root)) == 0;
}

/* Sets errno if a write that ends at `end` is to fail. A full disk still overwrites in place. */
static int refuses(int fd, off_t end) {
    struct stat file;
    if (is_set("writes-fail")) return errno = EIO;
    if (is_set("full") && fstat(fd, &file) == 0 && end > file.st_size) return errno = ENOSPC;
    return 0;
}

ssize_t write(int fd, const void *data, size_t size) {
    if (is_ours(fd) && refuses(fd, lseek(fd, 0, SEEK_CUR) + size)) return -1;
    return REAL(write)(fd, data, size);
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t at) {
    return is_ours(fd) && refuses(fd, at + size) ? -1 : REAL(pwrite)(fd, data, size, at);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
    return is_ours(fd) && refuses(fd, at + size) ? -1 : REAL(pwrite64)(fd, data, size, at);
}

/* A descriptor to read a file by. It is never closed: that would drop SQLite's locks on the
 * file, and let a new file take its inode's number. */
static int reader_of(int fd, ino_t inode) {
    static struct { ino_t inode; int fd; } opened[MOST_FILES];
    static int count;
    char link[64];
    for (int n = 0; n < count; n++)
        if (opened[n].inode == inode) return opened[n].fd;
    if (count == MOST_FILES) abort();
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    opened[count].inode = inode;
    return opened[count++].fd = open(link, O_RDONLY | O_CLOEXEC);
}

/* Keep what a sync makes durable, as synced/<inode>: a file's bytes, or a folder's names. */
static void remember(int fd) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    char draft[PATH_MAX], kept[PATH_MAX];
    struct stat file;
    pthread_mutex_lock(&lock);
    fstat(fd, &file);
    snprintf(draft, sizeof draft, "%s/synced/draft-%d", control, getpid());
    snprintf(kept, sizeof kept, "%s/synced/%lu", control, (unsigned long)file.st_ino);
    int out = open(draft, O_CREAT | O_TRUNC | O_WRONLY, 0600);
    if (S_ISDIR(file.st_mode)) {
        DIR *folder = fdopendir(openat(fd, ".", O_RDONLY));
        for (struct dirent *entry; (entry = readdir(folder));)
            if (fstatat(fd, entry->d_name, &file, 0) == 0)
                dprintf(out, "%c/%lu/%s%c", S_ISDIR(file.st_mode) ? 'd' : 'f',
                        (unsigned long)file.st_ino, entry->d_name, 0);
        closedir(folder);
    } else {
        for (off_t at = 0; sendfile(out, reader_of(fd, file.st_ino), &at, 1 << 30) > 0;) {}
    }
    close(out);
    rename(draft, kept);
    pthread_mutex_unlock(&lock);
}

static int synced(int fd, int (*real)(int)) {
    if (delay_us) usleep(delay_us);
    if (!is_ours(fd)) return real(fd);
    if (is_set("hold")) {
        set("holding");
        while (is_set("hold") && is_set("holding")) usleep(2000);
    }
    if (is_set("syncs-fail")) return errno = EIO, -1;
    if (is_set("synced")) remember(fd);
    return real(fd);
}

int fsync(int fd) { return synced(fd, REAL(fsync)); }
int fdatasync(int fd) { return synced(fd, REAL(fdatasync)); }
