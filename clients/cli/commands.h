#ifndef LOOKALIKE_CLI_COMMANDS_H
#define LOOKALIKE_CLI_COMMANDS_H

#include "options.h"

/* It ends with a row that has no name. */
extern const lk_command lk_commands[];

int lk_command_hash(const lk_cli_options *options);
int lk_command_dedupe(const lk_cli_options *options);
int lk_command_compare(const lk_cli_options *options);
int lk_command_add(const lk_cli_options *options);
int lk_command_score(const lk_cli_options *options);
int lk_command_remove(const lk_cli_options *options);
int lk_command_import(const lk_cli_options *options);
int lk_command_export(const lk_cli_options *options);
int lk_command_collections(const lk_cli_options *options);

#endif
