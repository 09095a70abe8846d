#include "service/grpc/gather.h"

#include "service/grpc/call.h"

enum { LONGEST_REST = 15 };

bool lk_gathering_is_due(lk_gathering *gathering) {
    if (gathering->rest_left == 0 || gathering->count > 0) {
        return true;
    }
    gathering->rest_left--;
    return false;
}

void lk_gather(lk_gathering *gathering, lk_call *call) {
    if (call->gathered) {
        return;
    }
    call->gathered = true;

    gathering->calls[gathering->count++] = call;
    if (gathering->count == LK_MOST_GATHERED) {
        lk_gathering_flush(gathering);
    }
}

/* Calls that came in one read lie side by side. */
static bool are_neighbours(const lk_call *call, const lk_call *next) {
    return call->intake != NULL && call->intake == next->intake &&
           next->session.output.first != NULL;
}

void lk_gathering_flush(lk_gathering *gathering) {
    size_t count = gathering->count;
    if (count == 0) {
        return;
    }
    gathering->count = 0;
    gathering->rest = count > 1 ? 0 : gathering->rest + (gathering->rest < LONGEST_REST);
    gathering->rest_left = gathering->rest;
    for (size_t i = 0; i < count; i++) {
        lk_call_work(gathering->calls[i]);
    }
    for (size_t i = 0; i < count; i++) {
        lk_call *call = gathering->calls[i];
        call->gathered = false;
        gathering->has_follower = i + 1 < count && are_neighbours(call, gathering->calls[i + 1]);
        lk_call_advance(call);
    }
}
