/* The tests of `verdict.py`, as far as needed to say that a snapshot calls for no decision. */
#pragma once
#include "update.h"

static inline float fit_sigmas(Tile *t, int l) {
    float variance = 2 / (9 * larger(t->redundancy[l], 1));
    return (cbrtf(4.5f * variance * t->chi_square[l] / t->leniency[l]) - 1 + variance) / sqrtf(variance);
}

static inline float widening(const Model *m, float distance) {
    return (*m->tail_degrees + distance) / (*m->tail_degrees + m->read_inputs - 1);
}

/* For each input, what the voltmeters say of it: `push`, `alone`, and `cross` with the first factors. */
static inline void look_at_inputs(const Model *m, Tile *t, Count factors) {
    product_of(m->to_push, t->weighed, t->read, t->voltmeters, t->push);
    product_of(m->to_alone, t->weight, t->read, t->voltmeters, t->alone);
    EACH(k, factors) {
        EACH(r, t->voltmeters) {
            Count o = t->read[r];
            LANEWISE t->spare[o][l] = t->weight[o][l] * m->shared[k * m->outputs + o];
        }
        product_of(m->to_push, t->spare, t->read, t->voltmeters, t->cross + k * m->inputs);
    }
}

/* Above 1 in each lane that raises one of the cheap alarms. */
static inline void alarms(const Model *m, Tile *t, Row alarm) {
    Row oddest = {0}, source;
    LANEWISE alarm[l] = 0;
    EACH(r, t->reads) {
        float per_limit = 1 / square(r < t->voltmeters ? *m->alarm_voltage : *m->alarm_flow);
        LANEWISE alarm[l] = larger(alarm[l], t->squared[t->read[r]][l] * per_limit);
    }
    EACH(k, m->factors) LANEWISE {
        alarm[l] = larger(alarm[l], square(t->amplitudes[k][l] / *m->alarm_voltage) / (t->prior_variance[k][l] + TINY));
    }
    look_at_inputs(m, t, 1);
    LANEWISE source[l] = 1 / (t->cross[0][l] + 1 / larger(t->prior_variance[0][l], TINY));
    float limit = square(*m->alarm_input);
    EACH(i, m->inputs) {
        float variance = 1 / m->sharpness[i];
        LANEWISE {
            float sharpness = larger(t->alone[i][l] - square(t->cross[i][l]) * source[l], TINY);
            alarm[l] = square(t->push[i][l]) > limit * sharpness ? 2 : alarm[l];
            oddest[l] = larger(oddest[l], square(t->prior_pull[i][l]) * variance);
        }
    }
    EACH(l, LANES) {
        float strangest = oddest[l] / larger(widening(m, t->distance[l] - oddest[l]), 1);
        if (strangest > square(*m->alarm_prior) || fit_sigmas(t, l) > *m->alarm_fit) alarm[l] = 2;
        if (t->redundancy[l] == 0) alarm[l] = 0;
    }
}

static inline float log_t(float value, float variance, float degrees) {
    float constant = logf(tgammaf((degrees + 1) / 2) / tgammaf(degrees / 2) / sqrtf(degrees * PI));
    return constant - logf(variance) / 2 - (degrees + 1) / 2 * log1pf(square(value) / (degrees * variance));
}

static inline int is_output_junk(const Model *m, Tile *t, Count o, int l) {
    float weight = t->weight[o][l], squared = t->squared[o][l], predicted = t->predicted[o][l];
    if (squared / 2 + *m->log_odds_of_junk <= 0) return 0;
    float junk_std = o < 2 * m->nodes ? *m->junk_voltage_pu
                                      : fabsf(predicted + t->moved[o][l]) + fabsf(predicted + t->y[o][l]);
    float gain = square(junk_std) * weight * larger(1 - weight * t->common[o][l], 1e-6f);
    return !((squared * gain / (1 + gain) - log1pf(gain)) / 2 + *m->log_odds_of_junk <= 0);
}

static inline int is_input_in_doubt(const Model *m, Tile *t, Count i, int l, float sharpness) {
    float push = t->push[i][l], surprise = t->prior_pull[i][l] / m->sharpness[i];
    if (!(square(push) <= square(*m->suspect_input * t->leniency[l]) * sharpness)) return 1;
    float others = larger(t->distance[l] - surprise * t->prior_pull[i][l], 0);
    float variance = (i < m->sources ? 1 : widening(m, others)) / m->sharpness[i], gain = sharpness * variance;
    float evidence = (variance * square(push) - 2 * surprise * push - sharpness * square(surprise)) / (2 + 2 * gain);
    if (evidence < *m->least_evidence || (evidence -= log1pf(gain) / 2) < *m->least_evidence) return 0;
    float junk_std = i < m->sources ? *m->junk_voltage_pu : *m->junk_power_scales * m->scale[i];
    float strangeness = log_t(surprise, square(junk_std), 1) - log_t(surprise, variance, *m->tail_degrees);
    return !(evidence + strangeness + *m->log_odds_of_junk <= 0);
}

/* Above 1 in each lane in which a reading is likely to be junk, or the readings contradict the model. */
static inline void doubts(const Model *m, Tile *t, Row doubt) {
    EACH(l, LANES) doubt[l] = fit_sigmas(t, l) > *m->suspect_fit ? 2 : 0;
    EACH(r, t->reads) EACH(l, LANES) if (is_output_junk(m, t, t->read[r], l)) doubt[l] = 2;
    look_at_inputs(m, t, m->factors);
    for (Count r = t->voltmeters; r < t->reads; r++) {
        Count o = t->read[r];
        Row *slopes = t->spare;
        flow_slopes(m, t, m->jacobian, m->inputs, o, slopes);
        flow_slopes(m, t, m->shared, m->factors, o, t->slopes);
        EACH(i, m->inputs) LANEWISE {
            t->push[i][l] += slopes[i][l] * t->weighed[o][l];
            t->alone[i][l] += square(slopes[i][l]) * t->weight[o][l];
        }
        EACH(k, m->factors) EACH(i, m->inputs) LANEWISE {
            t->cross[k * m->inputs + i][l] += t->slopes[k][l] * t->weight[o][l] * slopes[i][l];
        }
    }
    EACH(i, m->inputs) if (m->is_read[i]) {
        Row explained;
        quadratic_form(m, t, t->cross + i, m->inputs, explained);
        EACH(l, LANES) {
            float sharpness = larger(t->alone[i][l] - explained[l], 1e-6f * t->alone[i][l] + TINY);
            if (is_input_in_doubt(m, t, i, l, sharpness)) doubt[l] = 2;
        }
    }
}
