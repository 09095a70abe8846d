#include <lookalike/status.h>

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Messages quote callers' text, and end up in logs and in protobuf strings. */
static void make_printable(uint8_t *text, size_t size) {
    for (size_t at = 0; at < size;) {
        size_t length = lk_utf8_length(text + at, size - at);
        bool control = text[at] < 0x20 || text[at] == 0x7f ||
                       (length == 2 && text[at] == 0xc2 && text[at + 1] < 0xa0);
        if (length == 0 || control) {
            text[at++] = '?';
        } else {
            at += length;
        }
    }
}

bool lk_fail(lk_status *status, lk_code code, const char *reason, const char *format, ...) {
    /* The arguments may include the status's present message. */
    char message[sizeof status->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    size_t size = strlen(message);
    make_printable((uint8_t *)message, size);
    memcpy(status->message, message, size + 1);
    status->code = code;
    status->reason = reason;
    return false;
}

bool lk_fail_memory(lk_status *status) {
    return lk_fail(status, LK_RESOURCE_EXHAUSTED, "out_of_memory", "out of memory");
}
