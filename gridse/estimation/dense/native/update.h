/* The update of `fusion.py`, for snapshots without open inputs. */
#pragma once
#include "predict.h"

/* A flow output's column of a table (rows, outputs). A current's is made from its P's and Q's. */
static inline void flow_slopes(const Model *m, Tile *t, Floats table, Count rows, Count output, Row *slopes) {
    Count flow = output - 2 * m->nodes - 2 * m->flows;
    EACH(k, rows) {
        Floats at = table + k * m->outputs + output;
        if (flow < 0) LANEWISE slopes[k][l] = *at;
        else LANEWISE slopes[k][l] = t->per_p[flow][l] * at[-2 * m->flows] + t->per_q[flow][l] * at[-m->flows];
    }
}

static inline void widen_currents(const Model *m, Tile *t) {
    EACH(f, m->flows) {
        Count p = 2 * m->nodes + f, q = p + m->flows, i = q + m->flows;
        Row spread;
        LANEWISE spread[l] = t->own[p][l] + t->own[q][l];
        EACH(k, m->factors) {
            Floats slopes = m->shared + k * m->outputs;
            LANEWISE spread[l] += t->prior_variance[k][l] * (square(slopes[p]) + square(slopes[q]));
        }
        LANEWISE {
            float p_mw = t->predicted[p][l], q_mvar = t->predicted[q][l], i_ka = t->predicted[i][l];
            float per_mva = i_ka / larger(square(p_mw) + square(q_mvar), TINY);
            float ka = spread[l] * square(m->ka_per_pu[f]);
            t->per_p[f][l] = per_mva * p_mw, t->per_q[f][l] = per_mva * q_mvar;
            t->own[i][l] += square(t->per_p[f][l]) * t->own[p][l] + square(t->per_q[f][l]) * t->own[q][l] +
                            square(ka) / (square(i_ka) + ka + TINY);
        }
    }
}

/* The weights, and each reading less its prediction, which replaces it in `y`. */
static inline void weigh(const Model *m, Tile *t) {
    LANEWISE t->redundancy[l] = 0;
    EACH(r, t->reads) {
        Count o = t->read[r];
        int is_angle = o >= m->nodes && o < 2 * m->nodes;
        LANEWISE {
            int present = t->y[o][l] == t->y[o][l];
            float innovation = t->y[o][l] - t->predicted[o][l];
            t->y[o][l] = !present ? 0 : is_angle ? wrapped(innovation) : innovation;
            t->weight[o][l] = present ? 1 / (t->y_variance[o][l] + t->own[o][l]) : 0;
            t->weighed[o][l] = t->y[o][l] * t->weight[o][l];
            t->redundancy[l] += present ? 1.0f : 0.0f;
        }
    }
}

/* The factors' amplitudes and their covariance. */
static inline void solve_factors(const Model *m, Tile *t) {
    Count factors = m->factors;
    Row *covariance = t->covariance, *std = t->spare_too;
    product_of(m->to_information, t->weight, t->read, t->voltmeters, covariance);
    product_of(m->to_pull, t->weighed, t->read, t->voltmeters, t->pull);
    for (Count r = t->voltmeters; r < t->reads; r++) {
        Count o = t->read[r];
        flow_slopes(m, t, m->shared, factors, o, t->slopes);
        EACH(a, factors) {
            Row *row = covariance + pair(a, 0);
            LANEWISE t->pull[a][l] += t->slopes[a][l] * t->weighed[o][l];
            EACH(b, a + 1) LANEWISE row[b][l] += t->slopes[a][l] * t->weight[o][l] * t->slopes[b][l];
        }
    }
    EACH(a, factors) LANEWISE std[a][l] = sqrtf(t->prior_variance[a][l]);
    EACH(a, factors) EACH(b, a + 1) LANEWISE {
        covariance[pair(a, b)][l] = covariance[pair(a, b)][l] * std[a][l] * std[b][l] + (a == b);
    }
    invert(covariance, factors, t->spare);
    EACH(a, factors) EACH(b, a + 1) LANEWISE covariance[pair(a, b)][l] *= std[a][l] * std[b][l];
    memset(t->amplitudes, 0, factors * sizeof(Row));
    EACH(a, factors) EACH(b, factors) {
        float *entry = covariance[pair(a, b)];
        LANEWISE t->amplitudes[a][l] += entry[l] * t->pull[b][l];
    }
}

/* `slopes @ covariance @ slopes`, for slopes that lie `step` rows apart. */
static inline void quadratic_form(const Model *m, Tile *t, Row *slopes, Count step, Row out) {
    LANEWISE out[l] = 0;
    EACH(a, m->factors) {
        Row sum, *row = t->covariance + pair(a, 0);
        LANEWISE sum[l] = row[a][l] * slopes[a * step][l] / 2;
        EACH(b, a) LANEWISE sum[l] += row[b][l] * slopes[b * step][l];
        LANEWISE out[l] += 2 * sum[l] * slopes[a * step][l];
    }
}

/* How far the factors move each output, and the variance that they leave it. */
static inline void spread_factors(const Model *m, Tile *t) {
    product(m->from_amplitudes, t->amplitudes, t->moved);
    product(m->from_covariance, t->covariance, t->common);
    for (Count r = t->voltmeters; r < t->reads; r++) {
        Count o = t->read[r];
        flow_slopes(m, t, m->shared, m->factors, o, t->slopes);
        quadratic_form(m, t, t->slopes, 1, t->common[o]);
        LANEWISE t->moved[o][l] = 0;
        EACH(k, m->factors) LANEWISE t->moved[o][l] += t->amplitudes[k][l] * t->slopes[k][l];
    }
    EACH(o, 2 * m->nodes) LANEWISE {
        t->common[o][l] = t->common[o][l] < 0 ? 0 : t->common[o][l];
        t->variance[o][l] = t->common[o][l] + t->own[o][l];
    }
}

/* The misfits, and what each voltmeter says of its own node. */
static inline void fit_readings(const Model *m, Tile *t) {
    Row shares = {0}, misfits = {0}, voltmeters = {0}, mismatch = {0};
    LANEWISE t->chi_square[l] = 0;
    EACH(r, t->reads) {
        Count o = t->read[r];
        Row kept, misfit;
        LANEWISE {
            float weight = t->weight[o][l], share = t->own[o][l] * weight;
            misfit[l] = t->y[o][l] - t->moved[o][l], kept[l] = 1 - share, shares[l] += share;
            t->weighed[o][l] = misfit[l] * weight;
            t->chi_square[l] += misfit[l] * t->weighed[o][l];
            float unexplained = larger(1 - weight * t->common[o][l], 1e-6f);
            t->squared[o][l] = misfit[l] * t->weighed[o][l] / (unexplained * (1 + share));
        }
        if (r < t->voltmeters) LANEWISE {
            float present = t->weight[o][l] > 0 ? 1.0f : 0.0f;
            t->moved[o][l] += t->own[o][l] * t->weighed[o][l];
            t->variance[o][l] = square(kept[l]) * t->common[o][l] + larger(kept[l], 0) * t->own[o][l];
            misfits[l] += present * square(kept[l] * misfit[l]), voltmeters[l] += present;
        }
    }
    EACH(o, 2 * m->nodes) LANEWISE {
        t->voltages[o][l] = t->predicted[o][l] + t->moved[o][l];
        mismatch[l] += square(t->moved[o][l]);
    }
    EACH(k, m->factors) LANEWISE {
        t->chi_square[l] += square(t->amplitudes[k][l]) / larger(t->prior_variance[k][l], TINY);
    }
    LANEWISE {
        t->residual[l] = sqrtf(mismatch[l] / m->nodes + misfits[l] / larger(voltmeters[l], 1));
        t->leniency[l] = 1 + 2 * shares[l] / larger(t->redundancy[l], 1);
        t->unfit[l] += 0 * t->chi_square[l];
    }
}

static inline void refined(const Model *m, Tile *t) {
    solve(m, t);
    predict(m, t);
    if (m->to_trusted->outputs) inverse(m, t), follow_dipdnn(m, t);
    grow(m, t, t->reads > t->voltmeters ? 3 : 2);
    product(m->noise_to_own, t->noise, t->own);
    product(m->noise_to_factors, t->noise, t->prior_variance);
    add_local_variance(m, t, t->own);
    widen_currents(m, t);
    weigh(m, t);
    solve_factors(m, t);
    spread_factors(m, t);
    fit_readings(m, t);
    centre_inputs(m, t, t->spare);
    product(m->precision, t->spare, t->prior_pull);
    LANEWISE t->distance[l] = 0;
    EACH(i, m->inputs) LANEWISE t->distance[l] += t->spare[i][l] * t->prior_pull[i][l];
}
