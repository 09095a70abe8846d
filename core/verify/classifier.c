/* Tells an edited copy from a lookalike by gradient-boosted decision trees. They are all integers,
 * so every CPU gives the same answer. docs/definitions/verification.md says how they are fitted. */
#include "verify/internal.h"

enum { DEPTH = 5, LEAVES = 1 << DEPTH, TREE_COUNT = 800 };

/* A complete binary tree in level order. A measure above a node's limit goes to its right. */
typedef struct tree {
    uint8_t measures[LEAVES - 1];
    int16_t limits[LEAVES - 1];
    int16_t leaves[LEAVES];
} tree;

static const tree TREES[TREE_COUNT] = {
#include "verify/classifier_trees.inc"
};

bool lk_is_likely_copy(const int16_t *measures) {
    int32_t sum = 0;
    for (const tree *each = TREES; each < TREES + TREE_COUNT; each++) {
        size_t node = 0;
        for (size_t level = 0; level < DEPTH; level++) {
            node = 2 * node + 1 + (measures[each->measures[node]] > each->limits[node]);
        }
        sum += each->leaves[node - (LEAVES - 1)];
    }
    return sum > 0;
}
