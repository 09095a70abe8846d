/* Sends thumbnails through the C client on a fixed schedule, whether or not earlier ones have been
 * answered, and never sends one twice.
 *
 * The schedule is a series of phases, each at an even rate. The thumbnails are sent in order, and
 * round again. Single calls have a deadline, and all are waited for. Streams are closed when the
 * schedule ends, since a full one can hold many seconds of work.
 *
 * The output has `phase,START,END,CPU` for each phase, and then `request,DUE,SENT,ANSWERED,OUTCOME,
 * ANSWER` for each request. Times are nanoseconds of CLOCK_MONOTONIC, and 0 if it never happened.
 * OUTCOME is `ok` or an error's reason, and ANSWER is the hash and each match's `ID:DISTANCE`. */
#include "support.h"

#include <lookalike/client.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

enum {
    NS_PER_SECOND = 1000000000,
    NS_PER_MS = 1000000,
    /* The client's timed waits count whole milliseconds, so answers are polled for. An answer's
     * time is late by up to this much. */
    POLL_NS = 200000,
    THUMBNAIL_BYTES = 64 * 64,
    MOST_BATCH = 64,
    ANSWER_BYTES = 200,
    FIXED_ARGUMENTS = 7,
};

typedef enum call_kind { SINGLE, STREAM, BATCHES } call_kind;

typedef struct phase {
    size_t count;
    uint64_t duration_ns;
    uint64_t start_ns;
    uint64_t cpu_ns;
} phase;

typedef struct exchange {
    uint64_t due_ns;
    uint64_t sent_ns;
    uint64_t answered_ns;
    const char *outcome;
    char answer[ANSWER_BYTES];
} exchange;

typedef struct load {
    call_kind kind;
    lk_call_options call;
    lk_bytes thumbnails;
    /* A stream has only the first. */
    lk_client **clients;
    size_t client_count;
    lk_score_stream *stream;
    phase *phases;
    size_t phase_count;
    exchange *exchanges;
    size_t count;
    size_t sent;
} load;

static void check(bool succeeded, const lk_status *status) {
    if (!succeeded) {
        bench_die("%s (%s)", status->message, status->reason);
    }
}

static void describe(const lk_score_result *result, char text[ANSWER_BYTES]) {
    int size = snprintf(text, ANSWER_BYTES, "%.*s", (int)result->hash.size, result->hash.data);
    for (size_t index = 0; index < result->match_count && size < ANSWER_BYTES; index++) {
        const lk_match *match = &result->matches[index];
        size += snprintf(text + size, (size_t)(ANSWER_BYTES - size), " %.*s:%" PRIu32,
                         (int)match->id.size, match->id.data, match->distance);
    }
}

static void note_answer(void *context, const lk_score_answer *answer) {
    exchange *each = context;
    if (each->answered_ns != 0) {
        bench_die("a request was answered twice");
    }
    each->answered_ns = lk_monotonic_ns();
    each->outcome = answer->status.code == LK_OK ? "ok" : answer->status.reason;
    if (answer->status.code == LK_OK) {
        describe(&answer->result, each->answer);
    }
}

static void note_stream_answer(void *context, const lk_score_answer *answer) {
    const load *self = context;
    note_answer(&self->exchanges[answer->index], answer);
}

static lk_score_request take_request(load *self, uint64_t now_ns) {
    size_t offset = self->sent * THUMBNAIL_BYTES % self->thumbnails.size;
    self->exchanges[self->sent++].sent_ns = now_ns;
    return (lk_score_request){
        .picture = {LK_PICTURE_THUMBNAIL, {self->thumbnails.data + offset, THUMBNAIL_BYTES}}};
}

static bool is_due(const load *self, uint64_t now_ns) {
    return self->sent < self->count && self->exchanges[self->sent].due_ns <= now_ns;
}

static void start_call(load *self, uint64_t now_ns) {
    lk_status status = {0};
    lk_client *client = self->clients[self->sent % self->client_count];
    exchange *each = &self->exchanges[self->sent];
    lk_score_request request = take_request(self, now_ns);
    check(lk_client_start_score(client, &self->call, &request, note_answer, each, &status),
          &status);
}

static void send_message(load *self, uint64_t now_ns) {
    lk_status status = {0};
    lk_score_request requests[MOST_BATCH];
    size_t count = 0;
    while (count < (self->kind == BATCHES ? MOST_BATCH : 1) && is_due(self, now_ns)) {
        requests[count++] = take_request(self, now_ns);
    }
    check(lk_score_stream_send(self->stream, requests, count, &status), &status);
}

/* Returns how many single calls lack an answer. */
static size_t take_answers(load *self) {
    lk_status status = {0};
    if (self->stream) {
        check(lk_score_stream_wait_until(self->stream, 0, 0, &status), &status);
    }
    size_t unanswered = 0;
    for (size_t index = 0; index < self->client_count; index++) {
        unanswered += lk_client_wait(self->clients[index], 0, 0);
    }
    return unanswered;
}

static void pause_briefly(const load *self) {
    uint64_t until_ns = lk_monotonic_ns() + POLL_NS;
    if (is_due(self, until_ns)) {
        until_ns = self->exchanges[self->sent].due_ns;
    }
    struct timespec until = {(time_t)(until_ns / NS_PER_SECOND), (long)(until_ns % NS_PER_SECOND)};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static uint64_t cpu_ns(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * NS_PER_SECOND + (uint64_t)used.tv_nsec;
}

static void run_phase(load *self, phase *current) {
    uint64_t before_ns = cpu_ns();
    for (uint64_t now_ns;
         (now_ns = lk_monotonic_ns()) < current->start_ns + current->duration_ns;) {
        if (!is_due(self, now_ns)) {
            pause_briefly(self);
        } else if (self->stream) {
            send_message(self, now_ns);
        } else {
            start_call(self, now_ns);
        }
        (void)take_answers(self);
    }
    current->cpu_ns = cpu_ns() - before_ns;
}

static void finish(load *self) {
    lk_score_stream_close(self->stream);
    self->stream = NULL;
    while (self->kind == SINGLE && self->sent < self->count) {
        start_call(self, lk_monotonic_ns());
    }
    while (take_answers(self) > 0) {
        pause_briefly(self);
    }
}

static void schedule(load *self) {
    self->exchanges = bench_allocate(self->count, sizeof *self->exchanges);
    /* So that no page fault falls inside a measurement. */
    for (size_t index = 0; index < self->count; index++) {
        self->exchanges[index].outcome = "unanswered";
    }
    exchange *next = self->exchanges;
    uint64_t start_ns = lk_monotonic_ns() + (uint64_t)10 * NS_PER_MS;
    for (phase *each = self->phases; each < self->phases + self->phase_count; each++) {
        each->start_ns = start_ns;
        for (size_t index = 0; index < each->count; index++) {
            (next++)->due_ns = start_ns + index * each->duration_ns / each->count;
        }
        start_ns += each->duration_ns;
    }
}

static void connect_all(load *self, const char *address) {
    lk_status status = {0};
    lk_client_options options = {.address = address, .retries = LK_RETRIES_OFF};
    lk_call_options untimed = {.collection = self->call.collection};
    self->clients = bench_allocate(self->client_count, sizeof(lk_client *));
    for (size_t index = 0; index < self->client_count; index++) {
        lk_client *client = self->clients[index] = lk_client_open(&options, &status);
        check(client && lk_client_get_collection(client, &untimed, NULL, &status), &status);
    }
    if (self->kind != SINGLE) {
        self->stream = (self->kind == STREAM ? lk_client_score_stream : lk_client_score_batches)(
            self->clients[0], &untimed, note_stream_answer, self, &status);
        check(self->stream != NULL, &status);
    }
}

static void print_all(const load *self) {
    for (const phase *each = self->phases; each < self->phases + self->phase_count; each++) {
        printf("phase,%" PRIu64 ",%" PRIu64 ",%" PRIu64 "\n", each->start_ns,
               each->start_ns + each->duration_ns, each->cpu_ns);
    }
    for (const exchange *each = self->exchanges; each < self->exchanges + self->count; each++) {
        printf("request,%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%s,%s\n", each->due_ns, each->sent_ns,
               each->answered_ns, each->outcome, each->answer);
    }
}

static call_kind kind_named(const char *name) {
    static const char *const NAMES[] = {"Score", "ScoreStream", "ScoreBatches"};
    for (call_kind kind = SINGLE; kind <= BATCHES; kind++) {
        if (strcmp(name, NAMES[kind]) == 0) {
            return kind;
        }
    }
    bench_die("the method is %s; it must be Score, ScoreStream or ScoreBatches", name);
}

int main(int argc, char **argv) {
    if (argc <= FIXED_ARGUMENTS || (argc - FIXED_ARGUMENTS) % 2 != 0) {
        bench_die("usage: open_loop ADDRESS COLLECTION METHOD CONNECTIONS DEADLINE_MS "
                  "THUMBNAILS_FILE (REQUESTS MILLISECONDS)...");
    }
    load self = {
        .kind = kind_named(argv[3]),
        .client_count = bench_positive_number(argv[4]),
        .call = {.collection = argv[2], .timeout_ms = bench_positive_number(argv[5])},
        .thumbnails = bench_read_file(argv[6]),
        .phase_count = (size_t)(argc - FIXED_ARGUMENTS) / 2,
    };
    if (self.thumbnails.size % THUMBNAIL_BYTES != 0) {
        bench_die("%s must hold %d-byte thumbnails", argv[6], THUMBNAIL_BYTES);
    }
    self.phases = bench_allocate(self.phase_count, sizeof *self.phases);
    for (size_t index = 0; index < self.phase_count; index++) {
        char **pair = &argv[FIXED_ARGUMENTS + 2 * index];
        self.phases[index].count = bench_positive_number(pair[0]);
        self.phases[index].duration_ns = bench_positive_number(pair[1]) * NS_PER_MS;
        self.count += self.phases[index].count;
    }

    prctl(PR_SET_TIMERSLACK, 1UL);
    connect_all(&self, argv[1]);
    schedule(&self);
    for (size_t index = 0; index < self.phase_count; index++) {
        run_phase(&self, &self.phases[index]);
    }
    finish(&self);
    print_all(&self);
    exit(fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}
