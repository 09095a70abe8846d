/* orders --listen HOST:PORT
 *
 * lookaliked's HTTP door, with POST /orders for its only route. */
#include "bench/support.h"
#include "service/http/server.h"

#include <lookalike/clock.h>

#include <signal.h>
#include <string.h>

static sigset_t block_endings(void) {
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    pthread_sigmask(SIG_BLOCK, &endings, NULL);
    (void)signal(SIGPIPE, SIG_IGN);
    return endings;
}

int main(int count, char **arguments) {
    if (count != 3 || strcmp(arguments[1], "--listen") != 0) {
        bench_die("usage: orders --listen HOST:PORT");
    }
    char *address = arguments[2];
    char *flags[] = {"orders", "--memory", "--max-request-bytes", "64KiB", "--http", address};
    lk_options options;
    lk_status status = {0};
    if (!lk_options_parse(&options, sizeof flags / sizeof *flags, flags, &status)) {
        bench_die("%s", status.message);
    }
    lk_service service = {.options = &options,
                          .metrics = lk_metrics_create(),
                          .memory.most_request_bytes = options.request_memory};
    if (service.metrics == NULL) {
        bench_die("out of memory");
    }
    sigset_t endings = block_endings();
    lk_http_server *server = lk_http_start(&service, &status);
    if (server == NULL) {
        bench_die("%s", status.message);
    }
    fprintf(stderr, "listening on %.*s:%u\n", (int)(strrchr(address, ':') - address), address,
            lk_http_port(server));
    int ending = 0;
    (void)sigwait(&endings, &ending);
    atomic_store(&service.draining, true);
    lk_http_stop(server, lk_monotonic_ns());
    lk_metrics_destroy(service.metrics);
    return 0;
}
