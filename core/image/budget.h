#ifndef LOOKALIKE_IMAGE_BUDGET_H
#define LOOKALIKE_IMAGE_BUDGET_H

#include <lookalike/image.h>

/* Each of these takes NULL for the budget that nobody shares. */

size_t lk_budget_size(const lk_budget *budget);

/* Waits for everyone who asked earlier, and then for `bytes`, which is at most the whole. */
void lk_budget_take(lk_budget *budget, size_t bytes);

void lk_budget_give_back(lk_budget *budget, size_t bytes);

#endif
