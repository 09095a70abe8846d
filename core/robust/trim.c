#include "robust/signature.h"

#include <stdbool.h>
#include <stdlib.h>

/* A frame may lie around bars, and those around a picture with a plain ground. */
enum { ROUNDS = 3 };

typedef struct range {
    uint8_t least;
    uint8_t most;
} range;

static const range NOTHING = {UINT8_MAX, 0};

static range widen(range seen, const uint8_t *pixels, size_t step, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint8_t pixel = pixels[i * step];
        seen.least = pixel < seen.least ? pixel : seen.least;
        seen.most = pixel > seen.most ? pixel : seen.most;
    }
    return seen;
}

/* How many of the box's lines, from one end of an axis, stay within `tolerance` of one another. */
static int count_plain_lines(const uint8_t *square, const lk_content *box, int axis, bool from_end,
                             int tolerance) {
    size_t line_step = axis == LK_ACROSS ? 1 : LK_SQUARE_SIDE;
    size_t pixel_step = axis == LK_ACROSS ? LK_SQUARE_SIDE : 1;
    const uint8_t *origin = square + (size_t)box->start[1 - axis] * pixel_step;
    size_t length = (size_t)(box->end[1 - axis] - box->start[1 - axis]);
    range seen = NOTHING;
    int count = 0;
    for (; count < box->end[axis] - box->start[axis]; count++) {
        int line = from_end ? box->end[axis] - 1 - count : box->start[axis] + count;
        seen = widen(seen, origin + (size_t)line * line_step, pixel_step, length);
        if (seen.most - seen.least > tolerance) {
            break;
        }
    }
    return count;
}

static bool is_plain(const uint8_t *square, const lk_content *box, int tolerance) {
    return count_plain_lines(square, box, LK_DOWN, false, tolerance) ==
           box->end[LK_DOWN] - box->start[LK_DOWN];
}

/* The line after a border is part border, so it goes too. What would be left too short grows again
 * about its middle. */
static void trim_axis(const uint8_t *square, const lk_content *box, int axis, int tolerance,
                      lk_content *trimmed) {
    int before = count_plain_lines(square, box, axis, false, tolerance);
    int after = count_plain_lines(square, box, axis, true, tolerance);
    int start = box->start[axis] + before + (before > 0);
    int end = box->end[axis] - after - (after > 0);
    if (end - start < LK_LEAST_BOX_SIDE) {
        int latest = box->end[axis] - LK_LEAST_BOX_SIDE;
        start = (start + end - LK_LEAST_BOX_SIDE) / 2;
        start = start < box->start[axis] ? box->start[axis] : start > latest ? latest : start;
        end = start + LK_LEAST_BOX_SIDE;
    }
    trimmed->start[axis] = start;
    trimmed->end[axis] = end;
}

/* Whether what is left is an object on the box's ground: it touches no side, and over a sixth of it
 * is still that ground. */
static bool is_object(const uint8_t *square, const lk_content *box, const lk_content *trimmed,
                      int tolerance) {
    for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
        if (trimmed->start[axis] == box->start[axis] || trimmed->end[axis] == box->end[axis]) {
            return false;
        }
    }
    int ground = square[box->start[LK_DOWN] * LK_SQUARE_SIDE + box->start[LK_ACROSS]];
    int balance = 0;
    for (int y = trimmed->start[LK_DOWN]; y < trimmed->end[LK_DOWN]; y++) {
        for (int x = trimmed->start[LK_ACROSS]; x < trimmed->end[LK_ACROSS]; x++) {
            balance += abs(square[y * LK_SQUARE_SIDE + x] - ground) <= tolerance ? 5 : -1;
        }
    }
    return balance > 0;
}

/* An object's outline is much of what it is, and another round would eat its strokes. */
static lk_content add_margin(lk_content object, const lk_content *box) {
    for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
        int margin = 3 + (object.end[axis] - object.start[axis]) / 8;
        int start = object.start[axis] - margin;
        int end = object.end[axis] + margin;
        object.start[axis] = start > box->start[axis] ? start : box->start[axis];
        object.end[axis] = end < box->end[axis] ? end : box->end[axis];
    }
    return object;
}

lk_content lk_square_trim(const uint8_t *square) {
    range whole = widen(NOTHING, square, 1, (size_t)LK_SQUARE_SIDE * LK_SQUARE_SIDE);
    int tolerance = (whole.most - whole.least) / 24;
    tolerance = tolerance < 2 ? 2 : tolerance;
    lk_content box = {{0, 0}, {LK_SQUARE_SIDE, LK_SQUARE_SIDE}};
    for (int round = 0; round < ROUNDS; round++) {
        lk_content trimmed;
        trim_axis(square, &box, LK_ACROSS, tolerance, &trimmed);
        trim_axis(square, &box, LK_DOWN, tolerance, &trimmed);
        if (is_plain(square, &trimmed, tolerance)) {
            break;
        }
        if (is_object(square, &box, &trimmed, tolerance)) {
            return add_margin(trimmed, &box);
        }
        box = trimmed;
    }
    return box;
}
