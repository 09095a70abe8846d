/* What a scan leaves out: what the user excludes, and trash folders and thumbnail caches. */
#ifndef LOOKALIKE_DEDUPE_EXCLUDE_H
#define LOOKALIKE_DEDUPE_EXCLUDE_H

#include <lookalike/scan.h>

typedef enum lk_exclusion { LK_INCLUDED, LK_EXCLUDED, LK_TRASH } lk_exclusion;

/* Goes by the last name alone: the folders above it have been looked at already. */
lk_exclusion lk_exclusion_of(const lk_scan_options *options, const char *path, const char *location,
                             bool is_folder);

/* Also looks at each folder among the last `size` bytes of the two, which are the same names. They
 * are written to, and restored. */
lk_exclusion lk_exclusion_below(const lk_scan_options *options, char *path, char *location,
                                size_t size, bool is_folder);

/* Whether it is, or lies at any depth in, a trash folder or a thumbnail cache. */
bool lk_is_in_trash(char *location, bool is_folder);

#endif
