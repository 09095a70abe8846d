#include "service/grpc/methods.h"

#include "service/handlers/handlers.h"

#include <string.h>

const lk_method lk_methods[] = {
    {"/lookalike.v1.Scorer/Score", LK_UNARY, &lk_score_handler},
    {"/lookalike.v1.Scorer/ScoreStream", LK_DUPLEX, &lk_score_stream_handler},
    {"/lookalike.v1.Scorer/ScoreBatches", LK_DUPLEX, &lk_score_batches_handler},
    {"/lookalike.v1.Collections/CreateCollection", LK_UNARY, &lk_create_collection_handler},
    {"/lookalike.v1.Collections/GetCollection", LK_UNARY, &lk_get_collection_handler},
    {"/lookalike.v1.Collections/UpdateCollection", LK_UNARY, &lk_update_collection_handler},
    {"/lookalike.v1.Collections/ListCollections", LK_UNARY, &lk_list_collections_handler},
    {"/lookalike.v1.Collections/DeleteCollection", LK_UNARY, &lk_delete_collection_handler},
    {"/lookalike.v1.Collections/PutReferences", LK_UNARY, &lk_put_references_handler},
    {"/lookalike.v1.Collections/GetReference", LK_UNARY, &lk_get_reference_handler},
    {"/lookalike.v1.Collections/SetPayload", LK_UNARY, &lk_set_payload_handler},
    {"/lookalike.v1.Collections/DeleteReferences", LK_UNARY, &lk_delete_references_handler},
    {"/lookalike.v1.Collections/ExportReferences", LK_DOWNLOAD, &lk_export_references_handler},
    {"/grpc.health.v1.Health/Check", LK_UNARY, &lk_health_check_handler},
    {"/grpc.health.v1.Health/Watch", LK_WATCH, &lk_health_watch_handler},
    {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", LK_DUPLEX,
     &lk_reflection_handler},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", LK_DUPLEX,
     &lk_reflection_handler},
};

lk_bytes lk_method_service(const lk_method *method) {
    const char *name = method->path + 1;
    return (lk_bytes){(const uint8_t *)name, strcspn(name, "/")};
}

bool lk_method_is_health(const lk_method *method) {
    return method->handler == &lk_health_check_handler ||
           method->handler == &lk_health_watch_handler;
}

bool lk_methods_have_service(lk_bytes name) {
    for (size_t i = 0; i < LK_METHOD_COUNT; i++) {
        if (lk_bytes_equal(lk_method_service(&lk_methods[i]), name)) {
            return true;
        }
    }
    return false;
}

bool lk_open_without_jobs(lk_exchange *exchange, lk_status *status) {
    (void)status;
    exchange->job_count = 0;
    return true;
}
