/* What the inputs alone say: `impedance_form.py`, `analytic_inverse.py`, `uncertainty.py`, `methods.analytic`. */
#pragma once
#include "model.h"

/* The currents that the inputs draw at the load voltages `v_pu`. */
static inline void draw(const Model *m, Tile *t) {
    Count loads = m->loads;
    Row *power = t->x + m->sources, *current = t->drive + m->sources;
    memcpy(t->drive, t->x, m->sources * sizeof(Row));
    EACH(i, loads) LANEWISE {
        float real = t->v_pu[i][l], imag = t->v_pu[loads + i][l], per_square = 1 / (real * real + imag * imag);
        current[i][l] = (power[i][l] * real + power[loads + i][l] * imag) * per_square;
        current[loads + i][l] = (power[i][l] * imag - power[loads + i][l] * real) * per_square;
    }
}

/* Iterate from the history's mean. A lane stops once the steps that still follow will leave it within tolerance. */
static inline void solve(const Model *m, Tile *t) {
    Row going, last_step, *next = t->spare;
    EACH(i, 2 * m->loads) LANEWISE t->v_pu[i][l] = m->start_pu[i];
    LANEWISE going[l] = t->unfit[l] == 0, last_step[l] = 0;
    draw(m, t);
    for (Count count = 0, any = 1; any && count < m->most_steps; count++) {
        Row step = {0};
        product(m->to_loads, t->drive, next);
        EACH(i, 2 * m->loads) LANEWISE {
            step[l] = larger(step[l], fabsf(next[i][l] - t->v_pu[i][l]));
            t->v_pu[i][l] = going[l] != 0 ? next[i][l] : t->v_pu[i][l];
        }
        draw(m, t);
        any = 0;
        EACH(l, LANES) {
            float shrinking = step[l] / last_step[l];
            if (step[l] < *m->tolerance_pu || (shrinking < 0.5f && step[l] * square(shrinking) < *m->tolerance_pu))
                going[l] = 0;
            last_step[l] = step[l], any |= going[l] != 0;
        }
    }
    LANEWISE t->unfit[l] += going[l];
}

/* `predicted`, from the drive. */
static inline void predict(const Model *m, Tile *t) {
    Count nodes = m->nodes, flows = m->flows;
    Row *real = t->spare, *imag = real + nodes, *real_i = imag + nodes, *imag_i = real_i + flows;
    Row *of_flows = t->predicted + 2 * nodes;
    product(m->to_outputs, t->drive, real);
    EACH(n, nodes) LANEWISE {
        t->predicted[n][l] = sqrtf(square(real[n][l]) + square(imag[n][l]));
        t->predicted[nodes + n][l] = angle(real[n][l], imag[n][l], t->predicted[n][l]);
    }
    EACH(f, flows) LANEWISE {
        float real_v = real[m->flow_nodes[f]][l], imag_v = imag[m->flow_nodes[f]][l];
        of_flows[f][l] = real_v * real_i[f][l] + imag_v * imag_i[f][l];
        of_flows[flows + f][l] = imag_v * real_i[f][l] - real_v * imag_i[f][l];
        of_flows[2 * flows + f][l] = sqrtf(square(real_i[f][l]) + square(imag_i[f][l])) * m->ka_per_pu[f];
    }
}

/* `voltages`, by the DipDNN's inverse. */
static inline void inverse(const Model *m, Tile *t) {
    Row *in = t->spare, *out = t->spare_too;
    EACH(i, m->inputs) LANEWISE out[i][l] = t->x[i][l] - m->dipdnn_centre[i];
    product(m->linear, out, t->voltages);
    product(m->into, out, t->start);
    product(m->dipdnn, t->start, in);
    Count width = m->into->outputs;
    EACH(layer, m->layers) {
        EACH(i, width) LANEWISE {
            Count unit = layer * width + i;
            float offset = in[i][l] - m->kinks[unit];
            out[i][l] = in[i][l] + (sqrtf(square(offset) + square(m->roundings[unit])) - offset) * m->gains[unit];
        }
        product(m->dipdnn + layer + 1, out, in);
    }
    EACH(i, width) LANEWISE in[i][l] -= t->start[i][l];
    product(m->out, in, out);
    EACH(o, 2 * m->nodes) LANEWISE t->voltages[o][l] += out[o][l];
}

/* Move `predicted` towards the DipDNN's `voltages`, as far as that is trusted. */
static inline void follow_dipdnn(const Model *m, Tile *t) {
    EACH(o, 2 * m->nodes) LANEWISE t->spare[o][l] = t->voltages[o][l] - t->predicted[o][l];
    product(m->to_trusted, t->spare, t->spare_too);
    product(m->from_trusted, t->spare_too, t->spare);
    EACH(o, 2 * m->nodes) LANEWISE t->predicted[o][l] += t->spare[o][l];
}

static inline void squared_length(const Map *map, Row *in, Row *spare, Row out) {
    product(map, in, spare);
    LANEWISE out[l] = 0;
    EACH(i, map->outputs) LANEWISE out[l] += square(spare[i][l]);
}

/* The ways of growing, at the end of `noise`. Voltages need only the first two leverages. */
static inline void grow(const Model *m, Tile *t, Count leverages) {
    Row *growth = t->noise + m->inputs;
    memset(growth, 0, GROWTHS * sizeof(Row));
    EACH(g, leverages) {
        squared_length(m->leverage + g, t->drive, t->spare, growth[g]);
        LANEWISE growth[g][l] *= smaller(1 + growth[g][l] / *m->far_leverage, *m->far_margin);
    }
    LANEWISE growth[3][l] = larger(growth[0][l] / 2, 1), growth[4][l] = 1;
}

static inline void add_local_variance(const Model *m, Tile *t, Row *variance) {
    Row *current = t->drive + m->sources;
    EACH(i, m->loads) {
        float *of_magnitude = variance[m->load_nodes[i]], *of_angle = variance[m->nodes + m->load_nodes[i]];
        LANEWISE {
            float away = square(current[i][l] - m->mean_current[i]) +
                         square(current[m->loads + i][l] - m->mean_current[m->loads + i]);
            of_magnitude[l] += away * m->local_variance[i], of_angle[l] += away * m->local_variance[i];
        }
    }
}

static inline void centre_inputs(const Model *m, Tile *t, Row *offset) {
    EACH(i, m->inputs) LANEWISE offset[i][l] = t->x[i][l] - m->mean[i];
}

static inline void analytic(const Model *m, Tile *t) {
    Count voltages = 2 * m->nodes;
    inverse(m, t);
    EACH(i, m->loads) {
        float *vm_pu = t->voltages[m->load_nodes[i]], *va_rad = t->voltages[m->nodes + m->load_nodes[i]];
        LANEWISE t->v_pu[i][l] = vm_pu[l] * cosine(va_rad[l]), t->v_pu[m->loads + i][l] = vm_pu[l] * sine(va_rad[l]);
    }
    draw(m, t);
    predict(m, t);
    if (m->to_trusted->outputs) follow_dipdnn(m, t);
    grow(m, t, 2);
    product(m->noise_to_voltages, t->noise, t->variance);
    add_local_variance(m, t, t->variance);
    Row mismatch = {0};
    EACH(o, voltages) LANEWISE mismatch[l] += square(t->voltages[o][l] - t->predicted[o][l]);
    LANEWISE {
        mismatch[l] /= voltages, t->residual[l] = sqrtf(2 * mismatch[l]), t->redundancy[l] = 0;
        t->unfit[l] += t->residual[l] < *m->no_solution_pu ? 0.0f : 1.0f;
    }
    EACH(o, voltages) LANEWISE t->variance[o][l] += (square(t->voltages[o][l] - t->predicted[o][l]) + mismatch[l]) / 2;
    centre_inputs(m, t, t->spare_too);
    squared_length(m->precision_root, t->spare_too, t->spare, t->distance);
}
