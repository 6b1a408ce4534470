#include "runtime/io/formats/cell.h"

#include "runtime/io/unicode.h"

#include <ctype.h>
#include <math.h>
#include <regex.h>

typedef struct {
    const char *next, *end;
    uint64_t digits; /* the first 18 or 19, which is more than a double holds */
    int64_t exponent;
} reading;

PT_INLINE bool take(reading *reading, const char *text) {
    size_t length = strlen(text);
    bool is_there =
        (size_t)(reading->end - reading->next) >= length && memcmp(reading->next, text, length) == 0;
    reading->next += is_there ? length : 0;
    return is_there;
}

PT_INLINE bool is_at_digit(const reading *reading) {
    return reading->next < reading->end && (unsigned)(*reading->next - '0') < 10;
}

/* On copies, which the compiler can keep in registers. */
PT_INLINE int64_t take_digits(reading *reading, bool are_decimals) {
    const char *start = reading->next, *next = start;
    uint64_t digits = reading->digits;
    for (; next < reading->end && (unsigned)(*next - '0') < 10 && digits < UINT64_C(1000000000000000000);
         next++)
        digits = 10 * digits + (uint64_t)(*next - '0');
    reading->digits = digits;
    reading->exponent -= are_decimals ? next - start : 0;
    for (reading->next = next; is_at_digit(reading); reading->next++)
        reading->exponent += !are_decimals;
    return reading->next - start;
}

/* Without a branch for the usual signs, which no processor could predict. */
PT_INLINE bool take_minus(reading *reading) {
    char first = (char)(reading->next < reading->end ? *reading->next : 0);
    reading->next += (first == '-') | (first == '+');
    return first == '\xE2' ? take(reading, "\u2212") : first == '-';
}

/* Groups of three digits, with the same separator before each. */
PT_INLINE bool take_thousands(reading *reading, char mark, bool *has_mark) {
    const char *separators[] = {mark == '.' ? "," : ".", " ", "\xC2\xA0", "\u202F", "'", "\u2019"};
    for (size_t i = 0; i < sizeof separators / sizeof(char *); i++) {
        if (!take(reading, separators[i]))
            continue;
        *has_mark = i == 0;
        do {
            if (take_digits(reading, false) != 3)
                return false;
        } while (take(reading, separators[i]));
        break;
    }
    return true;
}

PT_INLINE bool take_exponent(reading *reading) {
    if (!take(reading, "e") && !take(reading, "E"))
        return true;
    bool is_negative = take_minus(reading), has_digits = is_at_digit(reading);
    int64_t exponent = 0;
    for (; is_at_digit(reading); reading->next++)
        exponent = pt_min(10 * exponent + (*reading->next - '0'), INT32_MAX);
    reading->exponent += is_negative ? -exponent : exponent;
    return has_digits;
}

/* Within a few units of a double's last place, and so exact once it is a float. */
PT_INLINE double value_of(const reading *reading) {
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                    1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    int64_t size = llabs(reading->exponent);
    double power = size < PT_LENGTH(powers) ? powers[size] : pow(10, (double)size),
           digits = (double)reading->digits;
    return reading->exponent < 0 || digits == 0 ? digits / power : digits * power;
}

pt_numeral_kind pt_numeral_read(pt_cell cell, char mark, double *value) {
    reading reading = {cell.text, cell.text + cell.length};
    bool is_negative = take_minus(&reading), has_mark = false;
    const char *start = reading.next;
    int64_t count = take_digits(&reading, false);
    if (reading.next < reading.end && *reading.next != mark && count >= 1 && count <= 3 && *start != '0' &&
        !take_thousands(&reading, mark, &has_mark))
        return PT_NO_NUMERAL;
    if (reading.next < reading.end && *reading.next == mark) {
        reading.next++;
        has_mark = true;
        count += take_digits(&reading, true);
    }
    if (count == 0 || !take_exponent(&reading) || reading.next != reading.end)
        return PT_NO_NUMERAL;
    *value = (1 - 2 * is_negative) * value_of(&reading);
    return has_mark ? PT_MARKED_NUMERAL : PT_WHOLE_NUMERAL;
}

bool pt_cell_is_numeral(pt_cell cell) {
    double value;
    return pt_numeral_read(cell, '.', &value) || pt_numeral_read(cell, ',', &value);
}

bool pt_cell_is_missing(pt_cell cell) {
    static const char *const signs[] = {"", "NA", "N/A", "#N/A", "<NA>", "NaN", "null", "None", "?", "\\N"};
    PT_UNROLL
    for (size_t i = 0; i < sizeof signs / sizeof(char *); i++)
        if (pt_cell_is(cell, signs[i]))
            return true;
    return false;
}

bool pt_cell_read_boolean(pt_cell cell, double *value) {
    bool is_one = pt_cell_is(cell, "true") || pt_cell_is(cell, "false");
    *value = is_one ? pt_cell_is(cell, "true") : *value;
    return is_one;
}

const char *pt_cell_advice(pt_cell cell) {
#define AMOUNT "[-+(]? ?[0-9.,][0-9.,' \xC2\xA0\u202F]*[)]?"
#define CURRENCY                                                                                             \
    "([A-Z]{0,2}[$]|\u20AC|\u00A3|\u00A5|\u20B9|\u20BD|\u20A9|z\u0142|kr|USD|EUR|GBP|JPY|CHF|CNY|INR)"
#define MONTH "(jan|feb|m\u00E4r|ma[riy]|apr|ju[nl]|aug|sep|o[ck]t|nov|de[cz])[a-z]*[.]?"
    static const char *const kinds[][2] = {
        {"^" AMOUNT "%$", "a percentage; save the column as plain numbers, without the % sign"},
        {"^[-(]?" CURRENCY "(\xC2\xA0)?" AMOUNT "$|^" AMOUNT CURRENCY "$",
         "an amount of money; save the column as plain numbers, without the currency's sign"},
        {"^[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}([ "
         "T]|$)|^[0-9]{4}-[0-9]{2}$|^[0-9]{1,2}:[0-9]{2}|^([0-9]{1,2}[-. ]+)?" MONTH "[-, ]+[0-9]{1,4}",
         "a date or a time; save it as numbers, such as the days since a start or the month and weekday, or "
         "leave it out with data.ignore"}};
    for (int i = 0; i < PT_LENGTH(kinds); i++) {
        regex_t pattern;
        if (regcomp(&pattern, kinds[i][0], REG_EXTENDED | REG_ICASE | REG_NOSUB) != 0)
            continue;
        bool matches = regexec(&pattern, pt_cell_text(cell).text, 0, NULL, 0) == 0;
        regfree(&pattern);
        if (matches)
            return kinds[i][1];
    }
    return NULL;
}

pt_phrase pt_cell_text(pt_cell cell) {
    enum { LONGEST = 60 };
    int length = (int)pt_unicode_valid_bytes(cell.text, pt_min(cell.length, LONGEST));
    pt_phrase phrase = pt_phrase_of("%.*s%s", length, cell.text, length < cell.length ? "..." : "");
    for (char *next = phrase.text; *next; next++)
        *next = (char)(iscntrl((unsigned char)*next) ? ' ' : *next);
    return phrase;
}
