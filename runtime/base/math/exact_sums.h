/* Sums of numbers that aren't negative, with the same bits in any order. A term is cut into digits of 20 bits
 * at fixed places, and each place has a sum of its own: a whole number, which a double holds exactly for 2^33
 * terms. What lies below 2^-128 is dropped. */
#pragma once

#include "runtime/base/basics.h"

#include <math.h>

enum { PT_DIGITS = 16, PT_DIGIT_BITS = 20, PT_LEAST_DIGIT_EXPONENT = -128 };

/* One over the value of a digit's place. */
PT_INLINE double pt_digit_scale(int place) {
    return ldexp(1.0, -PT_LEAST_DIGIT_EXPONENT - PT_DIGIT_BITS * place);
}

/* The top one takes all that is left, and so stays infinite or NaN with its term. */
PT_INLINE double pt_digit_of(double term, int place, double scale) {
    const double base = 1 << PT_DIGIT_BITS;
    double units = floor(term * scale);
    return units - (place == PT_DIGITS - 1 ? 0.0 : base) * floor(units * (1 / base));
}

/* Of so many sums, whose digits follow each other. */
PT_INLINE double pt_digits_total(const double *digits, int sums) {
    double total = 0.0;
    for (int place = 0; place < PT_DIGITS; place++) {
        double digit = 0.0;
        for (int sum = 0; sum < sums; sum++)
            digit += digits[sum * PT_DIGITS + place];
        total += digit / pt_digit_scale(place);
    }
    return total;
}
