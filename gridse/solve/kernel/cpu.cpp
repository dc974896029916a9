// The kernel's entry on a CPU: rows of snapshots go into vector lanes, a tile at a time, and their results come back.
#include "estimate.h"
#ifdef __x86_64__
#include <cpuid.h>
#endif
#ifdef _WIN32
#define EXPORT extern "C" __declspec(dllexport)
#else
#define EXPORT extern "C"
#endif

// Tables have a row for each snapshot, except `details`, which is (detail, point, snapshot) in the feeder's precision.
struct Job {
    Word is_double, is_stored_double, most_steps, snapshots, std_step;
    Word wanted;  // a bit for each state that is to be written
    const void *feeder, *values, *stds;
    double *shifts;  // read, or written if the feeder has a DipDNN
    void *states;
    double *figures;
    void *details;
};

template <class Real> OUTLINE static void solve(Tile<Vector<Real>, Real> &tile, int most_steps) { estimate(tile, most_steps); }

template <class Real, class Stored> static void run(const Job &job, void *memory, Word first, Word end) {
    const auto &f = *static_cast<const Feeder<Real> *>(job.feeder);
    Tile<Vector<Real>, Real> tile(f, static_cast<Vector<Real> *>(memory), LANES<Real>, job.details);
    if (!job.stds) tile.stds = nullptr;
    tile.has_shifts = job.shifts && !f.inverse.width;
    for (Word row = first; row < end; row += LANES<Real>) {
        const int count = end - row < LANES<Real> ? end - row : LANES<Real>;
        const Stored *values = static_cast<const Stored *>(job.values), *stds = static_cast<const Stored *>(job.stds);
        rows_to_lanes<Real>(values + row * f.channel_count, f.channel_count, count, f.channel_count, tile.values);
        if (stds) rows_to_lanes<Real>(stds + row * job.std_step, job.std_step, count, f.channel_count, tile.stds);
        double *shifts = job.shifts ? job.shifts + row * f.shift_count : nullptr;
        if (tile.has_shifts) rows_to_lanes<Real>(shifts, f.shift_count, count, f.shift_count, tile.shifts);
        solve<Real>(tile, job.most_steps);
        if (shifts && !tile.has_shifts) lanes_to_rows<Real>(tile.shifts, count, f.shift_count, shifts);
        for (int state = 0; state < STATES; state++) {
            Stored *rows = static_cast<Stored *>(job.states) + (state * job.snapshots + row) * f.node_count;
            if (job.wanted >> state & 1) lanes_to_rows<Real>(tile.states + state * f.node_count, count, f.node_count, rows);
        }
        lanes_to_rows<Real>(tile.figures, count, FIGURES, job.figures + row * FIGURES);
        for (Word n = 0; job.details && n < DETAILS * f.point_count; n++) {
            Real *to = static_cast<Real *>(job.details) + n * job.snapshots + row;
            if (count == LANES<Real>) __builtin_memcpy(to, tile.details + n, VECTOR_BYTES);
            else __builtin_memcpy(to, tile.details + n, count * sizeof(Real));
        }
    }
}

template <class Real> static Word bytes_of(const Job &job) {
    const auto &f = *static_cast<const Feeder<Real> *>(job.feeder);
    return Tile<Vector<Real>, Real>(f, nullptr, LANES<Real>, job.details).size * VECTOR_BYTES;
}

// The widest vectors that this processor and its system run: those of x86-64's level 4, of its level 3, or 16 bytes.
EXPORT int gridse_vector_bytes() {
#ifdef __x86_64__
    auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE)) return 16;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));  // the registers that the system saves: 0x06 for 32 bytes, 0xe6 for 64
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2 | bit_BMI | bit_BMI2) || !has(saved, 0x06)) return 16;
    return has(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL) && has(saved, 0xe6) ? 64 : 32;
#else
    return 16;
#endif
}

EXPORT Word gridse_memory_bytes(const Job *job) { return job->is_double ? bytes_of<double>(*job) : bytes_of<float>(*job); }

// `memory` is aligned to a vector.
EXPORT void gridse_estimate(const Job *job, void *memory, Word first, Word end) {
#ifdef __x86_64__
    const unsigned control = _mm_getcsr();
    _mm_setcsr(control | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);  // denormal figures are many times slower
#endif
    if (job->is_double) (job->is_stored_double ? run<double, double> : run<double, float>)(*job, memory, first, end);
    else (job->is_stored_double ? run<float, double> : run<float, float>)(*job, memory, first, end);
#ifdef __x86_64__
    _mm_setcsr(control);
#endif
}
