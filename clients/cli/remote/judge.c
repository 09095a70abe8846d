#include "judge.h"

#include "server.h"

#include <stdlib.h>

enum { REQUESTS_AT_ONCE = 256 };

struct lk_remote_judge {
    lk_remote remote;
    lk_score_stream *stream;
    lk_settings flags;
    /* Of the round in progress. */
    void (*answer)(void *asker, size_t index, const lk_result *result);
    void *asker;
    size_t answered;
};

static void pass_on(void *context, const lk_score_answer *answer) {
    lk_remote_judge *judge = context;
    lk_result result = {.score = answer->result, .status = answer->status};
    judge->answer(judge->asker, judge->answered++, &result);
}

static bool score(void *context, const lk_score_request *requests, size_t count,
                  void (*answer)(void *asker, size_t index, const lk_result *result), void *asker,
                  lk_status *status) {
    lk_remote_judge *judge = context;
    judge->answer = answer;
    judge->asker = asker;
    judge->answered = 0;
    for (size_t at = 0; at < count;) {
        lk_score_request some[REQUESTS_AT_ONCE];
        size_t taken = 0;
        for (; taken < REQUESTS_AT_ONCE && at < count; taken++) {
            some[taken] = requests[at++];
            if (judge->flags.has_threshold && !some[taken].has_max_distance) {
                some[taken].has_max_distance = true;
                some[taken].max_distance = judge->flags.threshold;
            }
        }
        if (!lk_score_stream_send(judge->stream, some, taken, status)) {
            return false;
        }
    }
    return lk_score_stream_wait(judge->stream, 0, status);
}

lk_remote_judge *lk_remote_judge_open(const lk_cli_options *options, uint32_t default_algorithm,
                                      lk_judge *judge, lk_settings *settings, lk_status *status) {
    lk_remote_judge *self = calloc(1, sizeof *self);
    if (self == NULL) {
        lk_fail_memory(status);
        return NULL;
    }
    self->flags = options->settings;
    lk_settings required = options->settings;
    required.has_threshold = false;
    lk_settings fresh = options->settings;
    fresh.algorithm = fresh.algorithm != 0 ? fresh.algorithm : default_algorithm;
    lk_remote *remote = &self->remote;
    if (lk_remote_open(remote, options, status) &&
        lk_remote_join(remote, &required, &fresh, status)) {
        self->stream =
            lk_client_score_batches(remote->client, &remote->call, pass_on, self, status);
    }
    if (self->stream == NULL) {
        /* The reason may be the client's, which is about to go. */
        status->reason = "server_failed";
        lk_remote_judge_close(self);
        return NULL;
    }
    *judge = (lk_judge){score, self};
    *settings = remote->settings;
    if (self->flags.has_threshold) {
        settings->threshold = self->flags.threshold;
    }
    return self;
}

void lk_remote_judge_close(lk_remote_judge *remote) {
    if (remote != NULL) {
        lk_score_stream_close(remote->stream);
        lk_remote_close(&remote->remote);
        free(remote);
    }
}
