/* What a Lookalike database holds, and how one is told from anything else. */
#ifndef LOOKALIKE_STORE_FORMAT_H
#define LOOKALIKE_STORE_FORMAT_H

#include "store/folder.h"

/* "LKLK" */
#define LK_APPLICATION_ID 0x4c4b4c4b
#define LK_FORMAT_VERSION 1

#define LK_QUOTE(text) #text
#define LK_QUOTE_VALUE(macro) LK_QUOTE(macro)
#define LK_SET_FORMAT_VERSION "PRAGMA user_version = " LK_QUOTE_VALUE(LK_FORMAT_VERSION) ";"

/* Makes an empty store in a locked folder that has none. It appears whole or not at all. */
bool lk_format_create(const lk_folder *folder, lk_status *status);

bool lk_format_check_version(const char *path, uint32_t version, lk_status *status);

#endif
