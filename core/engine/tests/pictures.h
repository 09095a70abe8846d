/* Pictures that are the same on every run. */
#ifndef LOOKALIKE_ENGINE_TESTS_PICTURES_H
#define LOOKALIKE_ENGINE_TESTS_PICTURES_H

#include "engine/tests/arena.h"
#include "hash/algorithm.h"

uint64_t lk_random_word(uint64_t *state);

/* Copies of one subject differ in their bytes and hardly in their hashes. Subjects are unlike. */
lk_picture lk_thumbnail(lk_arena *arena, size_t subject, size_t copy);

/* A copy with a small mark on it: near the subject's in its hash, and not the same as one with
 * another mark. Mark 0 is none. */
lk_picture lk_marked_thumbnail(lk_arena *arena, size_t subject, size_t mark, size_t copy);

/* All but blank. */
lk_picture lk_featureless_thumbnail(lk_arena *arena, size_t copy);

lk_picture lk_hex_picture(lk_arena *arena, const uint64_t *signature, size_t words);

/* A pHash that is unlike those of other subjects. */
lk_picture lk_random_hash(lk_arena *arena, size_t subject);

/* The signature of a well-formed thumbnail or hash. */
void lk_picture_signature(const lk_algorithm *algorithm, lk_picture picture, uint64_t *signature);

/* Empty for a hash. */
lk_bytes lk_picture_sha256(lk_arena *arena, lk_picture picture);

/* Empty for a hash. */
lk_bytes lk_picture_sketch(lk_arena *arena, lk_picture picture);

#endif
