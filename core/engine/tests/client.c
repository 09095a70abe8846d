#include "engine/tests/client.h"

#include "engine/job.h"
#include "engine/tests/require.h"

#include <sched.h>
#include <string.h>
#include <time.h>

static void announce(void *context) {
    sem_post(&((lk_client *)context)->ready);
}

lk_client *lk_client_create(lk_engine *engine, size_t capacity) {
    lk_client *client = calloc(1, sizeof *client + capacity * sizeof(lk_job *));
    REQUIRE(client != NULL);
    client->stream = lk_stream_create(engine, &(lk_status){0});
    REQUIRE(client->stream != NULL);
    sem_init(&client->ready, 0, 0);
    client->capacity = capacity;
    for (size_t i = 0; i < capacity; i++) {
        client->jobs[i] = lk_job_create();
        REQUIRE(client->jobs[i] != NULL);
    }
    lk_client_begin(client, (lk_stream_options){0});
    return client;
}

lk_client *lk_client_create_janitor(lk_engine *engine, size_t capacity) {
    lk_client *client = lk_client_create(engine, capacity);
    for (size_t i = 0; i < capacity; i++) {
        client->jobs[i]->tidies = true;
    }
    return client;
}

static void collect(lk_client *client) {
    size_t count = lk_stream_collect(client->stream);
    client->collected += count;
    REQUIRE(count > 0 && client->collected <= client->accepted);
}

static void await_count(lk_client *client, size_t count) {
    while (client->collected < count) {
        struct timespec deadline = {.tv_sec = time(NULL) + LK_PATIENCE_SECONDS};
        REQUIRE(sem_timedwait(&client->ready, &deadline) == 0);
        collect(client);
    }
}

static void drain(lk_client *client) {
    await_count(client, client->accepted);
    bool announced_again = sem_trywait(&client->ready) == 0;
    REQUIRE(!announced_again);
}

void lk_client_destroy(lk_client *client) {
    drain(client);
    lk_stream_destroy(client->stream);
    for (size_t i = 0; i < client->capacity; i++) {
        lk_job_destroy(client->jobs[i]);
    }
    sem_destroy(&client->ready);
    free(client);
}

void lk_client_begin(lk_client *client, lk_stream_options options) {
    drain(client);
    client->accepted = 0;
    client->collected = 0;
    options.ready = announce;
    options.context = client;
    lk_stream_begin(client->stream, &options);
}

size_t lk_client_offer(lk_client *client, const lk_request *requests, size_t count,
                       lk_status *refusal) {
    REQUIRE(client->accepted + count <= client->capacity);
    lk_job **jobs = client->jobs + client->accepted;
    for (size_t i = 0; i < count; i++) {
        (void)lk_job_clear(jobs[i]);
        *lk_job_request(jobs[i]) = requests[i];
    }
    size_t accepted = lk_stream_submit(client->stream, jobs, count, refusal);
    client->accepted += accepted;
    return accepted;
}

void lk_client_send(lk_client *client, const lk_request *requests, size_t count) {
    lk_status refusal = {0};
    time_t deadline = time(NULL) + LK_PATIENCE_SECONDS;
    size_t sent = 0;
    while ((sent += lk_client_offer(client, requests + sent, count - sent, &refusal)) < count) {
        REQUIRE(strcmp(refusal.reason, "overloaded") == 0 && time(NULL) < deadline);
        if (client->collected < client->accepted) {
            await_count(client, client->collected + 1);
        } else {
            sched_yield();
        }
    }
}

void lk_client_send_one(lk_client *client, lk_request request) {
    lk_client_send(client, &request, 1);
}

size_t lk_client_answered(lk_client *client) {
    while (sem_trywait(&client->ready) == 0) {
        collect(client);
    }
    return client->collected;
}

const lk_result *lk_client_result(lk_client *client, size_t number) {
    REQUIRE(number < client->accepted);
    await_count(client, number + 1);
    return lk_job_result(client->jobs[number]);
}

const lk_result *lk_client_ask(lk_client *client, lk_request request) {
    lk_client_begin(client, (lk_stream_options){0});
    lk_client_send_one(client, request);
    return lk_client_result(client, 0);
}
