#include "index/nearest.h"

static void replace_top(lk_neighbour *heap, size_t count, lk_neighbour neighbour) {
    size_t at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] < neighbour) {
            break;
        }
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = neighbour;
}

void lk_nearest_begin(lk_query *query) {
    for (size_t low = 0, high = query->count; low + 1 < high; low++, high--) {
        lk_neighbour nearer = query->nearest[low];
        query->nearest[low] = query->nearest[high - 1];
        query->nearest[high - 1] = nearer;
    }
}

void lk_nearest_keep(lk_query *query, lk_neighbour neighbour) {
    lk_neighbour *heap = query->nearest;
    if (query->count == query->limit) {
        replace_top(heap, query->count, neighbour);
        return;
    }
    size_t at = query->count++;
    for (; at > 0 && heap[(at - 1) / 2] < neighbour; at = (at - 1) / 2) {
        heap[at] = heap[(at - 1) / 2];
    }
    heap[at] = neighbour;
}

void lk_nearest_end(lk_query *query) {
    lk_neighbour *heap = query->nearest;
    for (size_t count = query->count; count > 1; count--) {
        lk_neighbour farthest = heap[0];
        replace_top(heap, count - 1, heap[count - 1]);
        heap[count - 1] = farthest;
    }
}
