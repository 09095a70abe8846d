#include "service/grpc/server.h"
#include "service/log.h"
#include "service/options.h"

#include <lookalike/backup.h>
#include <lookalike/cpu.h>

#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

static void log_warning(void *context, const char *message) {
    (void)context;
    lk_log("warning: %s", message);
}

static void log_counters(const lk_engine *engine) {
    lk_counters counters = lk_engine_counters(engine);
    char workers[LK_MAX_WORKERS * sizeof ",18446744073709551615"] = "";
    for (size_t i = 0, used = 0; i < counters.workers; i++) {
        used += (size_t)snprintf(workers + used, sizeof workers - used, "%s%" PRIu64, i ? "," : "",
                                 lk_engine_worker_jobs(engine, i));
    }
    lk_log("counters: jobs=%" PRIu64 " batches=%" PRIu64 " inline_jobs=%" PRIu64
           " queued_us=%" PRIu64 " decodes=%" PRIu64 " writes=%" PRIu64 " commits=%" PRIu64
           " worker_jobs=%s",
           counters.jobs, counters.batches, counters.inline_jobs, counters.queued_ns / 1000,
           counters.decodes, counters.writes, counters.commits, workers);
}

/* Threads inherit the mask, so these signals reach sigwait alone. A closed log and a file-size
 * limit become errors of the write that meets them. */
static sigset_t take_over_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    return signals;
}

/* Left alone, glibc raises its threshold until the index's segments and tables share the heap with
 * passing buffers, and the holes between them stay resident. */
static void map_large_allocations(void) {
    (void)mallopt(M_MMAP_THRESHOLD, 512 * 1024);
    (void)mallopt(M_TRIM_THRESHOLD, 16 * 1024 * 1024);
}

static lk_engine *open_engine(const lk_options *options, lk_status *status) {
    /* One request of the largest size must not fill a queue. */
    size_t queue_bytes = 4 * options->max_request_bytes;
    lk_engine_options wanted = {
        .folder = options->data,
        .no_default_collection = options->no_default_collection,
        .workers = options->workers,
        .batch_limit = options->batch_limit,
        .queue_bytes = queue_bytes > LK_DEFAULT_QUEUE_BYTES ? queue_bytes : LK_DEFAULT_QUEUE_BYTES,
        .max_pixels = options->max_pixels,
        .decode_bytes = options->decode_memory,
        .warn = log_warning,
    };
    return lk_engine_open(&wanted, status);
}

static bool serve(const lk_options *options, const char *kernels, lk_status *status) {
    map_large_allocations();
    sigset_t signals = take_over_signals();
    lk_engine *engine = NULL;
    lk_server *server = NULL;
    lk_listener listener;
    if (!lk_listener_claim(&listener, options->listen, status)) {
        goto done;
    }
    lk_log("version " LOOKALIKE_VERSION ", kernels: %s, workers: %zu, store: %s", kernels,
           options->workers, options->memory ? "in memory" : options->data);
    engine = open_engine(options, status);
    server = engine ? lk_server_start(engine, &listener, options, status) : NULL;
    if (server == NULL) {
        goto done;
    }
    lk_log("listening on %s", listener.address);
    for (int received = 0; sigwait(&signals, &received) == 0 && received == SIGUSR1;) {
        log_counters(engine);
    }
    lk_log("shutting down");
    lk_server_stop(server);
    log_counters(engine);
done:
    lk_engine_close(engine);
    lk_listener_release(&listener);
    return status->code == LK_OK;
}

int main(int count, char **arguments) {
    lk_options options;
    lk_status status = {0};
    if (!lk_options_parse(&options, count, arguments, &status)) {
        lk_log("%s. See lookaliked --help", status.message);
        return EXIT_USAGE;
    }
    if (options.help) {
        lk_options_print_help(stdout);
        return EXIT_DONE;
    }
    if (options.version) {
        (void)printf("lookaliked " LOOKALIKE_VERSION " (gRPC core %s)\n", lk_server_grpc_version());
        return EXIT_DONE;
    }
    const char *kernels = lk_kernel_level(&status);
    if (kernels == NULL) {
        lk_log("%s", status.message);
        return EXIT_USAGE;
    }
    if (options.backup != NULL ? !lk_backup(options.data, options.backup, &status)
                               : !serve(&options, kernels, &status)) {
        lk_log("%s", status.message);
        return EXIT_FAILED;
    }
    if (options.backup != NULL) {
        lk_log("copied %s to %s", options.data, options.backup);
    }
    return EXIT_DONE;
}
