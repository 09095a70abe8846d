/* A stream, its jobs, and a way to wait for them. It checks that no job is collected twice. */
#ifndef LOOKALIKE_ENGINE_TESTS_CLIENT_H
#define LOOKALIKE_ENGINE_TESTS_CLIENT_H

#include <lookalike/engine.h>

#include <semaphore.h>

typedef struct lk_client {
    lk_stream *stream;
    sem_t ready;
    size_t capacity;
    size_t accepted;
    size_t collected;
    lk_job *jobs[];
} lk_client;

/* It can send `capacity` requests before it must begin again. */
lk_client *lk_client_create(lk_engine *engine, size_t capacity);

/* A client whose requests only name a collection, and give it a step of the janitor's work: the
 * janitor itself keeps real time, which a test cannot direct. */
lk_client *lk_client_create_janitor(lk_engine *engine, size_t capacity);

/* Waits for what is unanswered. */
void lk_client_destroy(lk_client *client);

/* Waits for what is unanswered, and numbers requests from 0 again. */
void lk_client_begin(lk_client *client, lk_stream_options options);

/* Returns how many were accepted. */
size_t lk_client_offer(lk_client *client, const lk_request *requests, size_t count,
                       lk_status *refusal);

/* Sends all of them, waiting for room when the engine is overloaded. */
void lk_client_send(lk_client *client, const lk_request *requests, size_t count);
void lk_client_send_one(lk_client *client, lk_request request);

/* How many have been answered so far. Does not wait. */
size_t lk_client_answered(lk_client *client);

/* Waits for the answer to the request with this number. */
const lk_result *lk_client_result(lk_client *client, size_t number);

/* Begins again, sends one request and waits for it. */
const lk_result *lk_client_ask(lk_client *client, lk_request request);

#endif
