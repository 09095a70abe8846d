/* grpc.health.v1. The server has one state, which every service that it has shares. */
#include "service/grpc/methods.h"

#include "grpc/health/v1/health.pb-c.h"

typedef Grpc__Health__V1__HealthCheckResponse__ServingStatus serving_status;

static void write_status(lk_output *output, serving_status status) {
    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = status;
    (void)lk_output_add(output, &response.base);
}

void lk_health_write_draining(lk_output *output) {
    write_status(output, GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__NOT_SERVING);
}

static bool is_known(const lk_exchange *exchange) {
    const Grpc__Health__V1__HealthCheckRequest *request = exchange->message;
    return request->service.len == 0 || lk_methods_have_service(lk_from_wire(request->service));
}

static void watch(lk_exchange *exchange, const lk_workspace *workspace, lk_output *output) {
    if (!is_known(exchange)) {
        write_status(output,
                     GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVICE_UNKNOWN);
    } else if (atomic_load(&workspace->service->draining)) {
        lk_health_write_draining(output);
    } else {
        write_status(output, GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING);
    }
}

static void check(lk_exchange *exchange, const lk_workspace *workspace, lk_output *output) {
    if (is_known(exchange)) {
        watch(exchange, workspace, output);
    } else {
        lk_fail(&output->failure, LK_NOT_FOUND, "no_service",
                "there is no such service; ask about \"\" or lookalike.v1.Scorer");
    }
}

const lk_handler lk_health_check_handler = {
    .request_type = &grpc__health__v1__health_check_request__descriptor,
    .open = lk_open_without_jobs,
    .close = check,
};

const lk_handler lk_health_watch_handler = {
    .request_type = &grpc__health__v1__health_check_request__descriptor,
    .open = lk_open_without_jobs,
    .close = watch,
};
