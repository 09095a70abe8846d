/* The codes of LK_LANES references, sealed: a sheet, or columns if the shape is sifted. A row is
 * the plain words of one code. */
#ifndef LOOKALIKE_INDEX_BLOCK_H
#define LOOKALIKE_INDEX_BLOCK_H

#include "index/sift.h"

size_t lk_block_planes(const lk_shape *shape);

void lk_block_pack(lk_plane *block, const lk_shape *shape, const uint64_t *rows, size_t count);

/* Writes all LK_LANES rows. */
void lk_block_unpack(const lk_plane *block, const lk_shape *shape, uint64_t *rows);

void lk_block_read(const lk_plane *block, const lk_shape *shape, size_t lane, uint64_t *row);

/* The first words of the lanes past `count` are 0. */
void lk_columns_fill(lk_columns *columns, const uint64_t *rows, size_t count);

#endif
