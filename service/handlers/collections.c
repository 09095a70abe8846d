#include "service/handlers/handlers.h"

#include "lookalike/v1/lookalike.pb-c.h"

static void convert(const Lookalike__V1__Collection *message, lk_request *request) {
    request->collection = lk_from_wire(message->name);
    request->settings = (lk_settings){
        .algorithm = (uint32_t)message->algorithm,
        .decoding = (uint32_t)message->decoding,
        .threshold = message->threshold,
        .has_threshold = message->duplicate_threshold_case ==
                         LOOKALIKE__V1__COLLECTION__DUPLICATE_THRESHOLD_THRESHOLD,
        .ttl_seconds = message->ttl_seconds,
        .max_references = message->max_references,
        .accept = (uint32_t)message->accept,
        .no_sketches = message->no_sketches,
    };
}

static Lookalike__V1__Collection message_of(const lk_collection_summary *summary) {
    Lookalike__V1__Collection message = LOOKALIKE__V1__COLLECTION__INIT;
    message.name = lk_to_wire(summary->name);
    message.algorithm = (Lookalike__V1__Algorithm)summary->settings.algorithm;
    message.decoding = (Lookalike__V1__Decoding)summary->settings.decoding;
    message.duplicate_threshold_case = LOOKALIKE__V1__COLLECTION__DUPLICATE_THRESHOLD_THRESHOLD;
    message.threshold = summary->settings.threshold;
    message.ttl_seconds = summary->settings.ttl_seconds;
    message.max_references = summary->settings.max_references;
    message.accept = (Lookalike__V1__Grade)summary->settings.accept;
    message.no_sketches = summary->settings.no_sketches;
    message.reference_count = summary->reference_count;
    return message;
}

static void answer_one(lk_exchange *exchange, size_t index, const lk_result *result,
                       lk_output *output) {
    (void)exchange;
    (void)index;
    Lookalike__V1__Collection message = message_of(&result->collections[0]);
    (void)lk_output_add(output, &message.base);
}

static void ask_create(const lk_exchange *exchange, size_t index, lk_request *request) {
    (void)index;
    request->operation = LK_CREATE_COLLECTION;
    convert(exchange->message, request);
}

const lk_handler lk_create_collection_handler = {
    .request_type = &lookalike__v1__collection__descriptor,
    .ask = ask_create,
    .answer = answer_one,
};

static void ask_update(const lk_exchange *exchange, size_t index, lk_request *request) {
    (void)index;
    request->operation = LK_UPDATE_COLLECTION;
    convert(exchange->message, request);
}

const lk_handler lk_update_collection_handler = {
    .request_type = &lookalike__v1__collection__descriptor,
    .ask = ask_update,
    .answer = answer_one,
};

static void ask_get(const lk_exchange *exchange, size_t index, lk_request *request) {
    (void)index;
    const Lookalike__V1__GetCollectionRequest *message = exchange->message;
    request->operation = LK_GET_COLLECTION;
    request->collection = lk_from_wire(message->name);
}

const lk_handler lk_get_collection_handler = {
    .request_type = &lookalike__v1__get_collection_request__descriptor,
    .ask = ask_get,
    .answer = answer_one,
};

static void ask_list(const lk_exchange *exchange, size_t index, lk_request *request) {
    (void)exchange;
    (void)index;
    request->operation = LK_LIST_COLLECTIONS;
}

static void answer_list(lk_exchange *exchange, size_t index, const lk_result *result,
                        lk_output *output) {
    (void)index;
    for (size_t i = 0; i < result->collection_count && output->first == NULL; i++) {
        if (lk_caller_sees(exchange->caller, result->collections[i].name)) {
            Lookalike__V1__Collection message = message_of(&result->collections[i]);
            (void)lk_output_add_item(output, &message.base);
        }
    }
    if (output->first != NULL) {
        lk_fail(&output->failure, LK_RESOURCE_EXHAUSTED, "response_too_large",
                "the list of collections would be more than 4 MiB; get them by name");
    }
    if (output->failure.code != LK_OK) {
        lk_output_clear(output);
        return;
    }
    lk_output_end_list(output);
}

const lk_handler lk_list_collections_handler = {
    .request_type = &lookalike__v1__list_collections_request__descriptor,
    .ask = ask_list,
    .answer = answer_list,
};

static void ask_delete(const lk_exchange *exchange, size_t index, lk_request *request) {
    (void)index;
    const Lookalike__V1__DeleteCollectionRequest *message = exchange->message;
    request->operation = LK_DELETE_COLLECTION;
    request->collection = lk_from_wire(message->name);
}

const lk_handler lk_delete_collection_handler = {
    .request_type = &lookalike__v1__delete_collection_request__descriptor,
    .ask = ask_delete,
    .answer = lk_answer_empty,
};
