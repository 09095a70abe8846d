#include "server.h"

#include "../message.h"
#include "connect.h"

#include <lookalike/verify.h>

#include <inttypes.h>

const char *lk_algorithm_word(uint32_t algorithm) {
    static const char *const WORDS[] = {"unknown", "phash", "pdq", "robust"};
    return WORDS[algorithm < sizeof WORDS / sizeof *WORDS ? algorithm : 0];
}

const char *lk_decoding_word(uint32_t decoding) {
    static const char *const WORDS[] = {"unknown", "displayed", "compatible"};
    return WORDS[decoding < sizeof WORDS / sizeof *WORDS ? decoding : 0];
}

const char *lk_accept_word(uint32_t accept) {
    const char *word = accept == 0 ? "default" : lk_grade_name(accept);
    return word != NULL ? word : "unknown";
}

bool lk_remote_open(lk_remote *remote, const lk_cli_options *options, lk_status *status) {
    *remote = (lk_remote){.call.collection = options->collection ? options->collection : "default"};
    /* The server would take it for "default", which a script with an unset variable cannot mean. */
    if (remote->call.collection[0] == '\0') {
        return lk_fail(status, LK_INVALID_ARGUMENT, "bad_collection_name",
                       "the collection's name is empty");
    }
    remote->client = lk_connect(options, status);
    return remote->client != NULL;
}

static bool check_word(const lk_remote *remote, const char *setting, const char *has,
                       const char *wanted, lk_status *status) {
    return has == wanted ||
           lk_fail(status, LK_FAILED_PRECONDITION, "other_settings",
                   "the collection %s has the %s %s, not %s, and that cannot change; name another "
                   "with --collection",
                   remote->call.collection, setting, has, wanted);
}

#define UPDATE_ADVICE "; leave the flag out, or use `lookalike collections update`"

static bool check_number(const lk_remote *remote, const char *flag, uint64_t has, uint64_t wanted,
                         lk_status *status) {
    return has == wanted ||
           lk_fail(status, LK_FAILED_PRECONDITION, "other_settings",
                   "the collection %s has %s %" PRIu64 ", not %" PRIu64 UPDATE_ADVICE,
                   remote->call.collection, flag, has, wanted);
}

static bool check_verification(const lk_remote *remote, const lk_settings *flags,
                               lk_status *status) {
    const lk_settings *has = &remote->settings;
    if (flags->accept != 0 && flags->accept != has->accept) {
        return lk_fail(status, LK_FAILED_PRECONDITION, "other_settings",
                       "the collection %s has --accept %s, not %s" UPDATE_ADVICE,
                       remote->call.collection,
                       has->accept == 0 ? "unset" : lk_accept_word(has->accept),
                       lk_accept_word(flags->accept));
    }
    return !flags->no_sketches || has->no_sketches ||
           lk_fail(status, LK_FAILED_PRECONDITION, "other_settings",
                   "the collection %s stores sketches, against --no-sketches" UPDATE_ADVICE,
                   remote->call.collection);
}

static bool check_flags(const lk_remote *remote, const lk_settings *flags, lk_status *status) {
    const lk_settings *has = &remote->settings;
    return (flags->algorithm == 0 ||
            check_word(remote, "algorithm", lk_algorithm_word(has->algorithm),
                       lk_algorithm_word(flags->algorithm), status)) &&
           (flags->decoding == 0 || check_word(remote, "decoding", lk_decoding_word(has->decoding),
                                               lk_decoding_word(flags->decoding), status)) &&
           (!flags->has_threshold ||
            check_number(remote, "--threshold", has->threshold, flags->threshold, status)) &&
           (flags->ttl_seconds == 0 ||
            check_number(remote, "--ttl", has->ttl_seconds, flags->ttl_seconds, status)) &&
           (flags->max_references == 0 ||
            check_number(remote, "--max-references", has->max_references, flags->max_references,
                         status)) &&
           check_verification(remote, flags, status);
}

static bool create(lk_remote *remote, const lk_settings *fresh, lk_collection_summary *summary,
                   lk_status *status) {
    lk_status failure;
    if (lk_client_create_collection(remote->client, &remote->call, fresh, summary, &failure)) {
        const lk_settings *has = &summary->settings;
        lk_say("created the collection %s: %s, %s decoding, threshold %" PRIu32 "%s%s%s",
               remote->call.collection, lk_algorithm_word(has->algorithm),
               lk_decoding_word(has->decoding), has->threshold, has->accept ? ", accept " : "",
               has->accept ? lk_accept_word(has->accept) : "",
               has->no_sketches ? ", no sketches" : "");
        return true;
    }
    if (failure.code == LK_ALREADY_EXISTS) {
        return lk_client_get_collection(remote->client, &remote->call, summary, status);
    }
    *status = failure;
    return false;
}

bool lk_remote_join(lk_remote *remote, const lk_settings *flags, const lk_settings *fresh,
                    lk_status *status) {
    lk_collection_summary summary;
    lk_status failure;
    if (!lk_client_get_collection(remote->client, &remote->call, &summary, &failure)) {
        if (failure.code != LK_NOT_FOUND || fresh == NULL) {
            *status = failure;
            return false;
        }
        if (!create(remote, fresh, &summary, status)) {
            return false;
        }
    }
    remote->settings = summary.settings;
    remote->reference_count = summary.reference_count;
    return check_flags(remote, flags, status);
}

bool lk_remote_join_to_score(lk_remote *remote, const lk_settings *flags, bool creates,
                             uint32_t default_algorithm, lk_status *status) {
    lk_settings fresh = *flags;
    fresh.accept = 0;
    lk_settings required = fresh;
    required.has_threshold = false;
    fresh.algorithm = fresh.algorithm != 0 ? fresh.algorithm : default_algorithm;
    return lk_remote_join(remote, &required, creates ? &fresh : NULL, status);
}

bool lk_check_verified(uint32_t accept, const lk_score_result *result, lk_status *status) {
    return accept == 0 || accept == LK_GRADE_SIMILAR || result->verdict != LK_VERDICT_DUPLICATE ||
           result->matches[0].grade != 0 ||
           lk_fail(status, LK_FAILED_PRECONDITION, "old_server",
                   "the server does not verify matches, so --accept %s cannot be met; upgrade it",
                   lk_accept_word(accept));
}

void lk_remote_close(lk_remote *remote) {
    lk_client_close(remote->client);
}
