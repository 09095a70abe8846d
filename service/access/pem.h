#ifndef LOOKALIKE_SERVICE_ACCESS_PEM_H
#define LOOKALIKE_SERVICE_ACCESS_PEM_H

#include "service/access/watch.h"

/* The order of the files. Only the last may be left out. */
enum { LK_PEM_CHAIN, LK_PEM_KEY, LK_PEM_AUTHORITIES, LK_PEM_COUNT };

/* Whether a TLS server could run on these texts. Warns of a certificate that is out of date. */
bool lk_check_pems(const lk_watched_file *files, const lk_bytes *texts, size_t count,
                   lk_status *status);

#endif
