// The device's mathematics and bit functions, for kernels compiled as host C++. The fast forms are exact
// here.
#ifndef SIMULATED_KERNEL_ARITHMETIC_H
#define SIMULATED_KERNEL_ARITHMETIC_H

#include <cstdint>
#include <cstring>
#include <math.h>
#include <type_traits>

namespace simulated {

template <typename To, typename From>
To same_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

template <typename Value>
Value reciprocal_root(Value value) {
    return 1 / sqrt(value);
}

} // namespace simulated

// Macros, because the C library declares some of these names without exporting them.
#define __expf(value) expf(value)
#define __logf(value) logf(value)
#define __log2f(value) log2f(value)
#define __sinf(value) sinf(value)
#define __cosf(value) cosf(value)
#define __tanhf(value) tanhf(value)
#define __powf(base, exponent) powf(base, exponent)
#define __sincosf(value, sine, cosine) sincosf(value, sine, cosine)
#define rsqrtf(value) simulated::reciprocal_root<float>(value)
#define rsqrt(value) simulated::reciprocal_root<double>(value)
#define sinpif(value) static_cast<float>(sin(M_PI * static_cast<double>(value)))
#define cospif(value) static_cast<float>(cos(M_PI * static_cast<double>(value)))

template <typename First, typename Second, typename Value = std::common_type_t<First, Second>>
std::enable_if_t<std::is_arithmetic_v<Value>, Value> min(First first, Second second) {
    if constexpr (std::is_floating_point_v<Value>)
        return fmin(static_cast<Value>(first), static_cast<Value>(second));
    else
        return static_cast<Value>(first) < static_cast<Value>(second) ? first : static_cast<Value>(second);
}

template <typename First, typename Second, typename Value = std::common_type_t<First, Second>>
std::enable_if_t<std::is_arithmetic_v<Value>, Value> max(First first, Second second) {
    if constexpr (std::is_floating_point_v<Value>)
        return fmax(static_cast<Value>(first), static_cast<Value>(second));
    else
        return static_cast<Value>(first) > static_cast<Value>(second) ? first : static_cast<Value>(second);
}

template <typename Value>
Value __ldg(const Value *address) {
    return *address;
}

template <typename Value>
Value __ldcg(const Value *address) {
    return *address;
}

template <typename Value>
Value __ldcs(const Value *address) {
    return *address;
}

template <typename Value>
void __stcs(Value *address, std::common_type_t<Value> value) {
    *address = value;
}

inline float __fadd_rn(float first, float second) {
    return first + second;
}

inline float __fsub_rn(float first, float second) {
    return first - second;
}

inline float __fmul_rn(float first, float second) {
    return first * second;
}

inline float __fdiv_rn(float first, float second) {
    return first / second;
}

inline float __fdividef(float first, float second) {
    return first / second;
}

inline float __fmaf_rn(float first, float second, float third) {
    return fmaf(first, second, third);
}

inline float __frcp_rn(float value) {
    return 1 / value;
}

inline float __fsqrt_rn(float value) {
    return sqrtf(value);
}

inline float __saturatef(float value) {
    return fminf(fmaxf(value, 0), 1);
}

inline unsigned __float_as_uint(float value) {
    return simulated::same_bits<unsigned>(value);
}

inline int __float_as_int(float value) {
    return simulated::same_bits<int>(value);
}

inline float __uint_as_float(unsigned bits) {
    return simulated::same_bits<float>(bits);
}

inline float __int_as_float(int bits) {
    return simulated::same_bits<float>(bits);
}

inline long long __double_as_longlong(double value) {
    return simulated::same_bits<long long>(value);
}

inline double __longlong_as_double(long long bits) {
    return simulated::same_bits<double>(bits);
}

inline unsigned __umulhi(unsigned first, unsigned second) {
    return static_cast<unsigned>(static_cast<uint64_t>(first) * second >> 32);
}

inline unsigned long long __umul64hi(unsigned long long first, unsigned long long second) {
    return static_cast<unsigned long long>(static_cast<__uint128_t>(first) * second >> 64);
}

inline int __popc(unsigned bits) {
    return __builtin_popcount(bits);
}

inline int __ffs(int bits) {
    return __builtin_ffs(bits);
}

inline int __clz(int bits) {
    return bits ? __builtin_clz(static_cast<unsigned>(bits)) : 32;
}

#endif
