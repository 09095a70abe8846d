/* How every part of Lookalike reports failure. */
#ifndef LOOKALIKE_STATUS_H
#define LOOKALIKE_STATUS_H

#include <lookalike/public.h>

#include <stdbool.h>

LK_BEGIN_PUBLIC

typedef enum lk_code {
    LK_OK = 0,
    LK_CANCELLED,
    LK_INVALID_ARGUMENT,
    LK_DEADLINE_EXCEEDED,
    LK_NOT_FOUND,
    LK_ALREADY_EXISTS,
    LK_RESOURCE_EXHAUSTED,
    LK_FAILED_PRECONDITION,
    LK_UNIMPLEMENTED,
    LK_UNAVAILABLE,
    LK_DATA_LOSS,
    LK_UNAUTHENTICATED,
    LK_PERMISSION_DENIED,
    /* Also stands for every gRPC status that has no code here. */
    LK_INTERNAL,
} lk_code;

/* A zeroed status is success. A function that takes one returns false or NULL when it fails, and
 * writes to the status only then. */
typedef struct lk_status {
    lk_code code;
    /* A short name for the cause, for programs to compare. Static; NULL on success. */
    const char *reason;
    /* What was wrong and what is expected, for people. Always UTF-8, with no control characters. */
    char message[320];
} lk_status;

/* Fills `status` and returns false. `reason` must outlive it. A message that is too long is cut,
 * and bytes that are not printable UTF-8 become `?`. */
__attribute__((format(printf, 4, 5))) bool lk_fail(lk_status *status, lk_code code,
                                                   const char *reason, const char *format, ...);

/* lk_fail for an allocation that failed. */
bool lk_fail_memory(lk_status *status);

LK_END_PUBLIC

#endif
