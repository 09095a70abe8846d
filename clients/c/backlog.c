#include "backlog.h"

#include "rpc.h"

bool lk_backlog_has_room(const lk_backlog *backlog, size_t size) {
    return backlog->count == 0 ||
           (backlog->count < LK_BACKLOG_MESSAGES && backlog->bytes + size <= LK_BACKLOG_BYTES);
}

lk_kept_message *lk_backlog_at(lk_backlog *backlog, size_t place) {
    return &backlog->ring[(backlog->first + place) % LK_BACKLOG_MESSAGES];
}

void lk_backlog_add(lk_backlog *backlog, grpc_slice bytes, size_t requests) {
    *lk_backlog_at(backlog, backlog->count++) = (lk_kept_message){bytes, requests, 0};
    backlog->bytes += GRPC_SLICE_LENGTH(bytes);
}

void lk_backlog_note_answer(lk_backlog *backlog) {
    lk_kept_message *oldest = lk_backlog_at(backlog, 0);
    if (++oldest->answered < oldest->requests) {
        return;
    }
    backlog->bytes -= GRPC_SLICE_LENGTH(oldest->bytes);
    grpc_slice_unref(oldest->bytes);
    backlog->first = (backlog->first + 1) % LK_BACKLOG_MESSAGES;
    backlog->count--;
    backlog->sent--;
}

void lk_backlog_rewind(lk_backlog *backlog) {
    backlog->sent = 0;
    lk_kept_message *oldest = lk_backlog_at(backlog, 0);
    if (backlog->count == 0 || oldest->answered == 0) {
        return;
    }
    lk_bytes whole = lk_bytes_of_slice(&oldest->bytes);
    size_t done = lk_size_of_requests(whole, oldest->answered);
    grpc_slice rest = grpc_slice_sub(oldest->bytes, done, whole.size);
    grpc_slice_unref(oldest->bytes);
    *oldest = (lk_kept_message){rest, oldest->requests - oldest->answered, 0};
    backlog->bytes -= done;
}

void lk_backlog_release(lk_backlog *backlog) {
    for (size_t place = 0; place < backlog->count; place++) {
        grpc_slice_unref(lk_backlog_at(backlog, place)->bytes);
    }
}
