#ifndef LOOKALIKE_BASE_TEXT_H
#define LOOKALIKE_BASE_TEXT_H

#include <lookalike/bytes.h>

/* The length of the UTF-8 character that starts at `bytes`, or 0 if none does. `size` > 0. */
size_t lk_utf8_length(const uint8_t *bytes, size_t size);

/* The two arguments of a "%.*s" that shows the start of a caller's text in a message. */
#define LK_EXCERPT(bytes)                                                                          \
    (int)((bytes).size < 128 ? (bytes).size : 128), ((bytes).size ? (const char *)(bytes).data : "")

#endif
