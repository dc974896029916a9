/* The tuned path on a CPU, as a plain shared library. `compiled.py` calls it, from several threads at once. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* On x86 all that follows this function needs AVX2. */
int gridse_runs_here(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
    return 1;
#endif
}

#if defined(__x86_64__) && defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#elif defined(__x86_64__)
#pragma GCC target("avx2,fma")
#endif

#include "transfer.h"
#include "verdict.h"

#define NAME(type, name) #name " "
const char *gridse_model_fields = MODEL(NAME), *gridse_job_fields = JOB(NAME);

/* Estimate up to LANES snapshots. Spare lanes repeat the first. */
static inline void estimate_tile(const Model *m, const Job *job, Tile *t, Count *rows, int count, int are_alarmed) {
    for (int l = count; l < LANES; l++) rows[l] = rows[0];
    Row outside = {0}, trouble = {0};
    if (load(m, job, rows, t)) {
        if (!job->is_refined) analytic(m, t);
        else refined(m, t), are_alarmed ? doubts(m, t, trouble) : alarms(m, t, trouble);
        finish(m, t, outside);
    }
    EACH(l, count) {
        int next = t->unfit[l] != 0 ? GENERAL : trouble[l] <= 1 ? DONE : are_alarmed ? REFERENCE : ALARMED;
        if (next == DONE) store(m, job, t, l, rows[l], outside[l] > 0);
        job->next_path[rows[l]] = next;
    }
}

/* Every snapshot once, and then those that raised an alarm, gathered into full tiles. */
static inline void estimate_rows(const Model *m, const Job *job, Tile *t, Count first, Count end) {
    EACH(are_alarmed, 2) {
        Count rows[LANES], count = 0;
        for (Count row = first; row < end; row++) {
            if (!are_alarmed || job->next_path[row] == ALARMED) rows[count++] = row;
            if (count == LANES || (count && row == end - 1)) {
                estimate_tile(m, job, t, rows, count, are_alarmed);
                count = 0;
            }
        }
    }
}

/* Returns 0, or 1 if there is no memory. */
int gridse_estimate(const Model *m, const Job *job, Count first, Count end) {
    Count inputs = m->inputs, outputs = m->outputs, factors = m->factors;
#define SIZE(name, rows) +(rows)
    Row *memory = aligned_alloc(sizeof(Row), (outputs ARRAYS(SIZE)) * sizeof(Row)), *next = memory;
    if (!memory) return 1;
    Tile tile;
#define PLACE(name, rows) tile.name = next, next += (rows);
    ARRAYS(PLACE)
    tile.read = (Count *)next;
    estimate_rows(m, job, &tile, first, end);
    free(memory);
    return 0;
}

#if defined(__x86_64__) && defined(__clang__)
#pragma clang attribute pop
#endif
