/* What the doors count. The gRPC names and labels are those that ready-made dashboards expect. */
#include "service/metrics/sections.h"

#include <lookalike/verify.h>

#include <string.h>

typedef struct label_text {
    char text[192];
} label_text;

static const char *const CODE_NAMES[LK_CODE_COUNT] = {
    [LK_OK] = "OK",
    [LK_CANCELLED] = "Canceled",
    [LK_INVALID_ARGUMENT] = "InvalidArgument",
    [LK_DEADLINE_EXCEEDED] = "DeadlineExceeded",
    [LK_NOT_FOUND] = "NotFound",
    [LK_ALREADY_EXISTS] = "AlreadyExists",
    [LK_RESOURCE_EXHAUSTED] = "ResourceExhausted",
    [LK_FAILED_PRECONDITION] = "FailedPrecondition",
    [LK_UNIMPLEMENTED] = "Unimplemented",
    [LK_UNAVAILABLE] = "Unavailable",
    [LK_DATA_LOSS] = "DataLoss",
    [LK_UNAUTHENTICATED] = "Unauthenticated",
    [LK_PERMISSION_DENIED] = "PermissionDenied",
    [LK_INTERNAL] = "Internal",
};

static const char *const ROUTE_LABELS[LK_ROUTE_COUNT] = {
    [LK_ROUTE_SCORE] = "route=\"/v1/score\"",  [LK_ROUTE_METRICS] = "route=\"/metrics\"",
    [LK_ROUTE_HEALTHZ] = "route=\"/healthz\"", [LK_ROUTE_READYZ] = "route=\"/readyz\"",
    [LK_ROUTE_OTHER] = "route=\"other\"",
};

static label_text method_labels(size_t index) {
    label_text labels = {"grpc_type=\"unknown\",grpc_service=\"unknown\",grpc_method=\"unknown\""};
    if (index < LK_METHOD_COUNT) {
        const lk_method *method = &lk_methods[index];
        lk_bytes service = lk_method_service(method);
        const char *type = method->kind == LK_UNARY    ? "unary"
                           : method->kind == LK_DUPLEX ? "bidi_stream"
                                                       : "server_stream";
        (void)snprintf(labels.text, sizeof labels.text,
                       "grpc_type=\"%s\",grpc_service=\"%.*s\",grpc_method=\"%s\"", type,
                       (int)service.size, (const char *)service.data,
                       strrchr(method->path, '/') + 1);
    }
    return labels;
}

static void write_durations(lk_family family, const char *labels, const lk_durations *durations) {
    uint64_t buckets[LK_DURATION_BOUNDS + 1];
    for (size_t i = 0; i <= LK_DURATION_BOUNDS; i++) {
        buckets[i] = durations->buckets[i];
    }
    lk_family_histogram(family, labels,
                        &(lk_histogram){buckets, lk_duration_bounds_ns, LK_DURATION_BOUNDS, 1e9,
                                        (double)durations->total_us / 1e6});
}

static void write_call_events(FILE *text, const lk_counts *counts) {
    static const char *const families[LK_CALL_EVENT_COUNT][2] = {
        [LK_CALL_STARTED] = {"grpc_server_started_total", "Calls that have begun."},
        [LK_MESSAGE_RECEIVED] = {"grpc_server_msg_received_total", "Messages read from clients."},
        [LK_MESSAGE_SENT] = {"grpc_server_msg_sent_total", "Messages sent to clients."},
    };
    for (size_t event = 0; event < LK_CALL_EVENT_COUNT; event++) {
        lk_family family = lk_family_begin(text, families[event][0], "counter", families[event][1]);
        for (size_t i = 0; i <= LK_METHOD_COUNT; i++) {
            label_text labels = method_labels(i);
            lk_family_sample(family, counts->methods[i].events[event], "%s", labels.text);
        }
    }
}

/* A method that is in use has every code, from zero, so that rate() sees its first failure. */
static void write_call_endings(FILE *text, const lk_counts *counts) {
    lk_family family = lk_family_begin(text, "grpc_server_handled_total", "counter",
                                       "Calls that have ended, by status.");
    for (size_t i = 0; i <= LK_METHOD_COUNT; i++) {
        const lk_method_counts *method = &counts->methods[i];
        label_text labels = method_labels(i);
        for (size_t code = 0; method->events[LK_CALL_STARTED] > 0 && code < LK_CODE_COUNT; code++) {
            lk_family_sample(family, method->endings[code], "%s,grpc_code=\"%s\"", labels.text,
                             CODE_NAMES[code]);
        }
    }
}

static void write_call_durations(FILE *text, const lk_counts *counts) {
    lk_family family = lk_family_begin(text, "grpc_server_handling_seconds", "histogram",
                                       "How long calls lasted.");
    for (size_t i = 0; i <= LK_METHOD_COUNT; i++) {
        if (counts->methods[i].events[LK_CALL_STARTED] > 0) {
            label_text labels = method_labels(i);
            write_durations(family, labels.text, &counts->methods[i].durations);
        }
    }
}

static void write_route_statuses(lk_family family, const char *labels,
                                 const lk_route_counts *route) {
    for (size_t i = 0; i < LK_HTTP_STATUS_COUNT; i++) {
        if (route->statuses[i] > 0 || lk_http_statuses[i] == 200) {
            lk_family_sample(family, route->statuses[i], "%s,code=\"%d\"", labels,
                             lk_http_statuses[i]);
        }
    }
    if (route->statuses[LK_HTTP_STATUS_COUNT] > 0) {
        lk_family_sample(family, route->statuses[LK_HTTP_STATUS_COUNT], "%s,code=\"other\"",
                         labels);
    }
}

static void write_routes(FILE *text, const lk_counts *counts) {
    lk_family family = lk_family_begin(text, "lookalike_http_requests_total", "counter",
                                       "HTTP requests that have been answered, by status.");
    for (size_t i = 0; i < LK_ROUTE_COUNT; i++) {
        write_route_statuses(family, ROUTE_LABELS[i], &counts->routes[i]);
    }
    family = lk_family_begin(text, "lookalike_http_request_duration_seconds", "histogram",
                             "How long HTTP requests took to answer.");
    for (size_t i = 0; i < LK_ROUTE_COUNT; i++) {
        write_durations(family, ROUTE_LABELS[i], &counts->routes[i].durations);
    }
}

static void write_outcomes(FILE *text, const lk_counts *counts) {
    static const char *const verdicts[LK_VERDICT_COUNT] = {"new", "duplicate", "featureless"};
    lk_family family = lk_family_begin(text, "lookalike_verdicts_total", "counter",
                                       "Pictures that have been scored, by verdict.");
    for (size_t i = 0; i < LK_VERDICT_COUNT; i++) {
        lk_family_sample(family, counts->verdicts[i], "verdict=\"%s\"", verdicts[i]);
    }
    family = lk_family_begin(text, "lookalike_duplicates_total", "counter",
                             "Duplicates, by the grade of their first match.");
    for (uint32_t i = 0; i < LK_GRADE_COUNT; i++) {
        lk_family_sample(family, counts->duplicates[i], "grade=\"%s\"",
                         lk_grade_name(LK_GRADE_SAME + i));
    }
    lk_write_counter(text, "lookalike_verifications_cut_short_total",
                     "Pictures called new with candidates left that might have been the same.",
                     (double)counts->cut_short);
    family = lk_family_begin(text, "lookalike_refusals_total", "counter",
                             "Calls, and requests in streams, that were turned away, by reason.");
    for (size_t i = 0; i < LK_REFUSAL_COUNT; i++) {
        lk_family_sample(family, counts->refusals[i], "reason=\"%s\"", lk_refusal_reasons[i]);
    }
}

void lk_write_request_metrics(FILE *text, const lk_counts *counts) {
    write_call_events(text, counts);
    write_call_endings(text, counts);
    write_call_durations(text, counts);
    write_routes(text, counts);
    write_outcomes(text, counts);
}
