// The kernel's entry on a GPU: each thread takes one snapshot after another. It is compiled with REAL as float or double.
#include "estimate.h"

// Tables have a row for each snapshot. `size` is that of one thread's memory, in figures.
struct Job {
    Word is_stored_double, most_steps, snapshots, std_step, size;
    Word wanted;  // a bit for each state that is to be written
    const Feeder<REAL> *feeder;
    const void *values, *stds;
    REAL *shifts;  // read, or written if the feeder has a DipDNN
    void *states;
    REAL *figures, *memory, *details;  // the last is (detail, point, snapshot), if it is wanted
};

INLINE REAL stored(const Job &job, const void *table, Word cell) {
    return job.is_stored_double ? REAL(static_cast<const double *>(table)[cell]) : static_cast<const float *>(table)[cell];
}

extern "C" __global__ void gridse_size(Job job) {
    *static_cast<Word *>(job.states) = Tile<Lane, REAL>(*job.feeder, nullptr, 0, job.details).size;
}

extern "C" __global__ void gridse_estimate(Job job) {
    const Feeder<REAL> &f = *job.feeder;
    const Word thread = Word(blockIdx.x) * blockDim.x + threadIdx.x, lane = thread % WARP;
    Tile<Lane, REAL> tile(f, reinterpret_cast<Lane *>(job.memory + (thread - lane) * job.size + lane), 0, job.details);
    if (!job.stds) tile.stds = nullptr;
    tile.has_shifts = job.shifts && !f.inverse.width;
    for (Word row = thread; row < job.snapshots; row += Word(gridDim.x) * blockDim.x) {
        for (int n = 0; n < f.channel_count; n++) tile.values[n] = stored(job, job.values, row * f.channel_count + n);
        for (int n = 0; job.stds && n < f.channel_count; n++) tile.stds[n] = stored(job, job.stds, row * job.std_step + n);
        for (int n = 0; tile.has_shifts && n < f.shift_count; n++) tile.shifts[n] = job.shifts[row * f.shift_count + n];
        estimate(tile, job.most_steps);
        for (int state = 0; state < STATES; state++)
            for (int n = 0; job.wanted >> state & 1 && n < f.node_count; n++) {
                const Word cell = (state * job.snapshots + row) * f.node_count + n;
                const REAL value = tile.states[state * f.node_count + n].value;
                if (job.is_stored_double) static_cast<double *>(job.states)[cell] = value;
                else static_cast<float *>(job.states)[cell] = value;
            }
        for (int n = 0; n < FIGURES; n++) job.figures[row * FIGURES + n] = tile.figures[n].value;
        for (Word n = 0; job.details && n < DETAILS * f.point_count; n++) job.details[n * job.snapshots + row] = tile.details[n].value;
        for (int n = 0; job.shifts && !tile.has_shifts && n < f.shift_count; n++)
            job.shifts[row * f.shift_count + n] = tile.shifts[n].value;
    }
}
