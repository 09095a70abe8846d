/* What `score` prints. */
#ifndef LOOKALIKE_CLI_REMOTE_SCORE_OUTPUT_H
#define LOOKALIKE_CLI_REMOTE_SCORE_OUTPUT_H

#include "../table.h"

/* Opens standard output with the columns of the format. */
lk_table *lk_score_table_open(lk_format format, lk_status *status);

/* Of `file`, only the path, the archive and the member are read. `result` is NULL if `error`, the
 * message, is not. */
bool lk_write_score(lk_table *table, const lk_cli_options *options, const lk_file *file,
                    const lk_score_result *result, const char *error, lk_status *status);

#endif
