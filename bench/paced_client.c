/* Sends unary calls at a fixed rate, whether or not earlier ones have been answered.
 *
 * Latency runs from when a call was due, so a stall counts against every call that it delays. The
 * script holds a method and a request for each call, each after its size in 4 native bytes, and
 * is repeated as needed. Each line of output is a call's nanoseconds, status and response in hex.
 */
#include "grpc_core.h"

#include <lookalike/clock.h>

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

enum { PATIENCE_SECONDS = 30, NS_PER_SECOND = 1000000000 };

typedef struct exchange {
    uint64_t due_ns;
    uint64_t latency_ns;
    grpc_call *call;
    grpc_byte_buffer *request;
    grpc_byte_buffer *response;
    grpc_metadata_array headers;
    grpc_metadata_array trailers;
    grpc_status_code status;
    grpc_slice details;
    grpc_slice answer;
} exchange;

typedef struct load {
    grpc_completion_queue *queue;
    grpc_channel **channels;
    size_t channel_count;
    lk_bytes script;
    size_t script_offset;
    size_t rate;
    exchange *exchanges;
    size_t count;
} load;

static gpr_timespec patience(void) {
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                        gpr_time_from_seconds(PATIENCE_SECONDS, GPR_TIMESPAN));
}

static grpc_channel *open_channel(const char *address, grpc_completion_queue *queue) {
    grpc_arg settings[] = {
        /* Or all channels would share one connection. */
        bench_setting(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        bench_setting(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        bench_setting(GRPC_ARG_ENABLE_RETRIES, 0),
    };
    grpc_channel_args arguments = {sizeof settings / sizeof *settings, settings};
    grpc_channel_credentials *credentials = grpc_insecure_credentials_create();
    grpc_channel *channel = grpc_channel_create(address, credentials, &arguments);
    grpc_channel_credentials_release(credentials);

    gpr_timespec deadline = patience();
    grpc_connectivity_state state;
    while ((state = grpc_channel_check_connectivity_state(channel, 1)) != GRPC_CHANNEL_READY) {
        grpc_channel_watch_connectivity_state(channel, state, deadline, queue, NULL);
        if (state == GRPC_CHANNEL_TRANSIENT_FAILURE ||
            !grpc_completion_queue_next(queue, deadline, NULL).success) {
            bench_die("cannot connect to %s", address);
        }
    }
    return channel;
}

static lk_bytes take(load *self, size_t size) {
    if (size > self->script.size - self->script_offset) {
        bench_die("the script is cut short");
    }
    lk_bytes bytes = {self->script.data + self->script_offset, size};
    self->script_offset = (self->script_offset + size) % self->script.size;
    return bytes;
}

static lk_bytes next_field(load *self) {
    uint32_t size;
    memcpy(&size, take(self, sizeof size).data, sizeof size);
    return take(self, size);
}

static void send_call(load *self, grpc_channel *channel, exchange *each) {
    lk_bytes method = next_field(self);
    each->request = bench_message(next_field(self));
    each->call = grpc_channel_create_call(channel, NULL, GRPC_PROPAGATE_DEFAULTS, self->queue,
                                          grpc_slice_from_static_buffer(method.data, method.size),
                                          NULL, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    grpc_op batch[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = each->request},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {.op = GRPC_OP_RECV_INITIAL_METADATA,
         .data.recv_initial_metadata.recv_initial_metadata = &each->headers},
        {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &each->response},
        {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
         .data.recv_status_on_client = {&each->trailers, &each->status, &each->details, NULL}},
    };
    bench_start(each->call, batch, sizeof batch / sizeof *batch, each);
}

/* It has a thread of its own because a completion queue's timeouts are whole milliseconds. */
static void *send_calls(void *context) {
    load *self = context;
    prctl(PR_SET_TIMERSLACK, 1UL);
    uint64_t start_ns = lk_monotonic_ns();
    for (size_t index = 0; index < self->count; index++) {
        uint64_t due_ns = start_ns + (index + 1) * NS_PER_SECOND / self->rate;
        struct timespec due = {(time_t)(due_ns / NS_PER_SECOND), (long)(due_ns % NS_PER_SECOND)};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        self->exchanges[index].due_ns = due_ns;
        send_call(self, self->channels[index % self->channel_count], &self->exchanges[index]);
    }
    return NULL;
}

static void finish_call(exchange *each) {
    each->latency_ns = lk_monotonic_ns() - each->due_ns;
    grpc_byte_buffer_reader reader;
    if (each->response && grpc_byte_buffer_reader_init(&reader, each->response)) {
        each->answer = grpc_byte_buffer_reader_readall(&reader);
        grpc_byte_buffer_reader_destroy(&reader);
    }
    grpc_byte_buffer_destroy(each->request);
    grpc_byte_buffer_destroy(each->response);
    grpc_metadata_array_destroy(&each->headers);
    grpc_metadata_array_destroy(&each->trailers);
    grpc_slice_unref(each->details);
    grpc_call_unref(each->call);
}

static void print_call(const exchange *each) {
    static const char digits[] = "0123456789abcdef";
    const uint8_t *bytes = GRPC_SLICE_START_PTR(each->answer);
    printf("%" PRIu64 ",%d,", each->latency_ns, (int)each->status);
    for (size_t index = 0; index < GRPC_SLICE_LENGTH(each->answer); index++) {
        putchar_unlocked(digits[bytes[index] >> 4]);
        putchar_unlocked(digits[bytes[index] & 15]);
    }
    putchar_unlocked('\n');
}

int main(int argc, char **argv) {
    if (argc != 6) {
        bench_die("usage: paced_client ADDRESS CONNECTIONS CALLS_A_SECOND CALLS SCRIPT_FILE");
    }
    grpc_init();
    load self = {
        .queue = grpc_completion_queue_create_for_next(NULL),
        .channel_count = bench_positive_number(argv[2]),
        .rate = bench_positive_number(argv[3]),
        .count = bench_positive_number(argv[4]),
        .script = bench_read_file(argv[5]),
    };
    self.exchanges = bench_allocate(self.count, sizeof *self.exchanges);
    self.channels = bench_allocate(self.channel_count, sizeof(grpc_channel *));
    for (size_t index = 0; index < self.channel_count; index++) {
        self.channels[index] = open_channel(argv[1], self.queue);
    }

    pthread_t sender;
    if (pthread_create(&sender, NULL, send_calls, &self) != 0) {
        bench_die("cannot start a thread");
    }
    for (size_t done = 0; done < self.count; done++) {
        grpc_event event = grpc_completion_queue_next(self.queue, patience(), NULL);
        if (event.type != GRPC_OP_COMPLETE) {
            bench_die("no answer came for %d seconds", PATIENCE_SECONDS);
        }
        finish_call(event.tag);
    }
    pthread_join(sender, NULL);

    for (size_t index = 0; index < self.count; index++) {
        print_call(&self.exchanges[index]);
    }
    exit(fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}
