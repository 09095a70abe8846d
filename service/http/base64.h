#ifndef LOOKALIKE_SERVICE_HTTP_BASE64_H
#define LOOKALIKE_SERVICE_HTTP_BASE64_H

#include <lookalike/bytes.h>

/* What the text decodes to, if it is base64. */
size_t lk_base64_decoded_size(lk_bytes text);

/* Takes the standard alphabet and the one for URLs, padded or not. `bytes` has room for
 * lk_base64_decoded_size. */
bool lk_base64_decode(lk_bytes text, uint8_t *bytes);

#endif
