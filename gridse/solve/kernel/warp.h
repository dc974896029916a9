// A CUDA thread's lane. A warp's 32 snapshots lie side by side in memory, as a CPU's lanes do, so that its reads coalesce.
#pragma once

constexpr int WARP = 32;

// One figure of one snapshot. The rest of its size belongs to the warp's other threads, and is never touched.
struct Lane {
    REAL value;
    REAL others[WARP - 1];
    INLINE Lane() : value(0) {}
    INLINE Lane(REAL x) : value(x) {}
    INLINE Lane(const Lane &other) : value(other.value) {}
    INLINE Lane &operator=(const Lane &other) { return value = other.value, *this; }
    INLINE Lane operator-() const { return -value; }
#define ARITHMETIC(OP) \
    friend INLINE Lane operator OP(const Lane &a, const Lane &b) { return a.value OP b.value; } \
    INLINE Lane &operator OP##=(const Lane &other) { return value OP##= other.value, *this; }
    ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(/)
#define COMPARISON(OP) \
    friend INLINE bool operator OP(const Lane &a, const Lane &b) { return a.value OP b.value; }
    COMPARISON(<) COMPARISON(>) COMPARISON(>=) COMPARISON(==) COMPARISON(!=)
};

INLINE Lane square_root(const Lane &x) { return sqrt(x.value); }
INLINE Lane logarithm(const Lane &x) { return log(x.value); }
INLINE bool any_lane(bool mask) { return mask; }
template <int FOR_WRITING> INLINE void fetch(const void *, Word) {}  // other warps run while one waits
