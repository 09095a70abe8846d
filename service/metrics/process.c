/* The build, and the process_ metrics of Prometheus's own libraries. What cannot be read, as when
 * no descriptor is free, is left out. */
#include "service/grpc/compat.h"
#include "service/metrics/sections.h"

#include <lookalike/cpu.h>

#include <dirent.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static void write_build(FILE *text) {
    lk_status status = {0};
    const char *kernels = lk_kernel_level(&status);
    lk_family family = lk_family_begin(text, "lookalike_build_info", "gauge",
                                       "Always 1. Its labels tell what is running.");
    lk_family_sample(family, 1, "version=\"%s\",grpc_core=\"%s\",kernels=\"%s\"", LOOKALIKE_VERSION,
                     grpc_version_string(), kernels != NULL ? kernels : "");
}

static void write_memory(FILE *text) {
    FILE *file = fopen("/proc/self/statm", "re");
    if (file == NULL) {
        return;
    }
    char line[256];
    if (fgets(line, sizeof line, file) != NULL) {
        double page_bytes = (double)sysconf(_SC_PAGESIZE);
        char *rest = NULL;
        lk_write_gauge(text, "process_virtual_memory_bytes", "The address space in use.",
                       strtod(line, &rest) * page_bytes);
        lk_write_gauge(text, "process_resident_memory_bytes", "The memory that is resident.",
                       strtod(rest, NULL) * page_bytes);
    }
    (void)fclose(file);
}

static void write_descriptors(FILE *text) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        lk_write_gauge(text, "process_max_fds", "The most file descriptors that may be open.",
                       (double)limit.rlim_cur);
    }
    DIR *folder = opendir("/proc/self/fd");
    if (folder == NULL) {
        return;
    }
    /* One of them is the folder's own. */
    double count = -1;
    for (const struct dirent *entry = readdir(folder); entry != NULL; entry = readdir(folder)) {
        count += entry->d_name[0] != '.';
    }
    closedir(folder);
    lk_write_gauge(text, "process_open_fds", "The file descriptors that are open.", count);
}

void lk_write_process_metrics(FILE *text, uint64_t started_unix_ms) {
    write_build(text);
    lk_write_gauge(text, "process_start_time_seconds", "When the server started, in Unix time.",
                   (double)started_unix_ms / 1e3);
    struct timespec used;
    if (clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) == 0) {
        lk_write_counter(text, "process_cpu_seconds_total", "The CPU time used, user and system.",
                         (double)used.tv_sec + (double)used.tv_nsec / 1e9);
    }
    write_memory(text);
    write_descriptors(text);
}
