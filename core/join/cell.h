#ifndef LOOKALIKE_JOIN_CELL_H
#define LOOKALIKE_JOIN_CELL_H

#include <lookalike/hash.h>

/* Reads a hash as a hash list would, whose algorithm and base are known. Writes at most
 * LK_MAX_HASH_DIGITS and a terminator. */
bool lk_cell_to_hex(uint32_t algorithm, bool is_hex, lk_bytes cell, char *hex, lk_status *fault);

#endif
