/* From the caller's arrays into a tile, and back. */
#pragma once
#include "model.h"

#define DEGREES_PER_RAD (180 / PI)

static inline void gather(const Job *job, const char *first, const Count *starts, Row out) {
    if (job->is_double) LANEWISE out[l] = (float)*(const double *)(first + starts[l]);
    else LANEWISE out[l] = *(const float *)(first + starts[l]);
}

/* One slot's values and variances, and whether any lane has a value. */
static inline int load_slot(const Model *m, const Job *job, Count slot, const Count *z_starts, const Count *std_starts,
                            Row value, Row variance, Row unfit) {
    Count column = m->columns[slot];
    Row given;
    int any = 0;
    LANEWISE value[l] = given[l] = variance[l] = NAN;
    if (column >= 0) gather(job, job->z + column * job->z_step, z_starts, value);
    EACH(l, LANES) any |= value[l] == value[l];
    if (!any) return 0;
    if (job->std) gather(job, job->std + column * job->std_step, std_starts, given);
    float share = m->std_share[slot], least_default = m->std_floor[slot], least = m->least_std[slot];
    float lowest = m->lowest[slot], highest = m->highest[slot], largest = *m->largest_std;
    LANEWISE {
        float std = given[l] == given[l] ? given[l] : larger(share * fabsf(value[l]), least_default);
        int is_usual = (value[l] >= lowest) & (value[l] <= highest) & (std >= least);
        unfit[l] += (value[l] == value[l]) & !is_usual ? 1.0f : 0.0f;
        value[l] = std == INFINITY ? NAN : value[l];
        variance[l] = square(smaller(std, largest));
    }
    return 1;
}

/* Returns whether any lane is fit for this path. */
static inline int load(const Model *m, const Job *job, const Count *rows, Tile *t) {
    Count z_starts[LANES], std_starts[LANES], voltages = 2 * m->nodes;
    EACH(l, LANES) z_starts[l] = rows[l] * job->z_row_step, std_starts[l] = rows[l] * job->std_row_step;
    LANEWISE t->unfit[l] = 0;
    EACH(i, m->inputs) {
        load_slot(m, job, i, z_starts, std_starts, t->x[i], t->noise[i], t->unfit);
        float is_power = i >= m->sources, scale = m->scale[i], mean = m->mean[i], weak_share = *m->weak_share;
        float *x = t->x[i], *variance = t->noise[i];
        if (m->is_read[i]) LANEWISE {
            float most = square(weak_share * larger(scale, is_power * fabsf(x[l])));
            t->unfit[l] += (x[l] == x[l]) & (variance[l] <= most) ? 0.0f : 1.0f;
        } else LANEWISE {
            variance[l] = x[l] == x[l] ? variance[l] : 0;
            x[l] = x[l] == x[l] ? x[l] : mean;
        }
    }
    int any = 0;
    EACH(l, LANES) any |= t->unfit[l] == 0;
    t->reads = t->voltmeters = 0;
    if (any && job->is_refined) EACH(o, m->outputs) {
        if (!load_slot(m, job, m->inputs + o, z_starts, std_starts, t->y[o], t->y_variance[o], t->unfit)) continue;
        t->read[t->reads++] = o;
        t->voltmeters += o < voltages;
        if (o >= m->nodes && o < voltages) LANEWISE {
            t->y[o][l] = wrapped(t->y[o][l] * (1 / DEGREES_PER_RAD) - m->frame_rad[o - m->nodes]);
            t->y_variance[o][l] *= square(1 / DEGREES_PER_RAD);
        }
    }
    return any;
}

static inline void scatter(const Job *job, Row *from, Count count, int lane, Count row, void *to) {
    if (job->is_double) EACH(i, count) ((double *)to)[row * count + i] = from[i][lane];
    else EACH(i, count) ((float *)to)[row * count + i] = from[i][lane];
}

/* Put the estimate into the tables' units, mark what is not finite, and say which lanes lie outside the history. */
static inline void finish(const Model *m, Tile *t, Row outside) {
    Count nodes = m->nodes;
    LANEWISE outside[l] = t->distance[l] / larger(m->read_inputs, 1) - *m->farthest;
    EACH(o, 2 * nodes) LANEWISE {
        outside[l] = larger(outside[l], fabsf(t->voltages[o][l] - m->centre[o]) - m->reach[o]);
        t->variance[o][l] = sqrtf(t->variance[o][l]) * (o < nodes ? 1 : DEGREES_PER_RAD);
        t->unfit[l] += 0 * (t->voltages[o][l] + t->variance[o][l]);
    }
    EACH(n, nodes) LANEWISE {
        t->voltages[nodes + n][l] = wrapped(t->voltages[nodes + n][l] + m->frame_rad[n]) * DEGREES_PER_RAD;
    }
}

static inline void store(const Model *m, const Job *job, Tile *t, int lane, Count row, int is_outside) {
    scatter(job, t->voltages, m->nodes, lane, row, job->vm_pu);
    scatter(job, t->voltages + m->nodes, m->nodes, lane, row, job->va_degree);
    scatter(job, t->variance, m->nodes, lane, row, job->vm_pu_std);
    scatter(job, t->variance + m->nodes, m->nodes, lane, row, job->va_degree_std);
    scatter(job, &t->residual, 1, lane, row, job->residual);
    if (job->is_double) EACH(c, job->channels) ((double *)job->expected)[row * job->channels + c] = NAN;
    else EACH(c, job->channels) ((float *)job->expected)[row * job->channels + c] = NAN;
    job->status[row] = (int8_t)(is_outside * job->extrapolated);
    job->redundancy[row] = (int64_t)t->redundancy[lane];
}
