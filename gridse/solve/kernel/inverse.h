// The DipDNN's closed-form inverse in place of the twin's voltages, as `Analytic.follow` states it.
#pragma once
#include "tile.h"

// `out = offset + in @ matrix`, a panel of outputs at a time. Each panel is its offsets, then a row for each input.
template <class T, class Real> INLINE const Real *product(const Real *panels, const T *in, int inputs, T *out, int outputs) {
    for (int first = 0; first < outputs; first += PANEL) {
        T sums[PANEL];
        UNROLL for (int j = 0; j < PANEL; j++) sums[j] = panels[j] - T{};
        panels += PANEL;
        for (int i = 0; i < inputs; i++, panels += PANEL) {
            const T value = in[i];
            UNROLL for (int j = 0; j < PANEL; j++) sums[j] += value * panels[j];
        }
        UNROLL for (int j = 0; j < PANEL; j++) out[first + j] = sums[j];
    }
    return panels;
}

// Leaves the magnitudes, then the angles from each node's base, in `t.voltages`. Returns the next of the matrices.
template <class T, class Real> INLINE const Real *dipdnn_voltages(Tile<T, Real> &t) {
    const auto &net = t.feeder.inverse;
    const int width = net.width, voltages = 2 * t.feeder.node_count;
    T *start = t.hidden, *values = start + width + PANEL, *next = values + width + PANEL;
    for (int i = 0; i < net.input_count; i++) t.sums[i] = t.states[net.inputs[i].state] - net.inputs[i].centre;
    const Real *matrix = product(net.matrices, t.sums, net.input_count, start, width);
    matrix = product(matrix, start, width, values, width);
    for (int layer = 0; layer < net.layer_count; layer++) {
        for (int j = 0; j < width; j++) {
            const auto &bend = net.bends[layer * width + j];
            T offset = values[j] - bend.kink;
            next[j] = values[j] + (square_root(square(offset) + square(bend.rounding)) - offset) * bend.gain;
        }
        matrix = product(matrix, next, width, values, width);
    }
    for (int j = 0; j < width; j++) values[j] -= start[j];
    matrix = product(matrix, values, width, t.voltages, voltages);

    // The fixed map: the sweep up the linearised feeder and back.
    for (int row = 0, n = 0; row < net.sum_count; row++) {
        T sum = {};
        for (; n < net.ends[row]; n++) sum += t.sums[net.terms[n].column] * net.terms[n].factor;
        t.sums[net.input_count + row] = sum;
    }
    for (int n = 0; n < voltages; n++) t.voltages[n] += t.sums[net.picks[n]];
    return matrix;
}

template <class T, class Real> INLINE void follow_dipdnn(Tile<T, Real> &t) {
    const auto &f = t.feeder;
    const int nodes = f.node_count, directions = f.inverse.direction_count;
    const Real *matrix = dipdnn_voltages(t), degree = t.PI / 180;
    T *gaps = t.gaps, *vm = t.states + VM * nodes, *va = t.states + VA * nodes, mean = {}, beyond = {};
    for (int k = 0; k < f.point_count; k++) {
        const int n = f.points[k].node;
        if (n < 0) continue;
        const auto &node = f.nodes[n];
        T magnitude = t.voltages[n], angle = t.voltages[nodes + n], turned = t.wrapped(angle + f.points[k].base_rad);
        gaps[n] = magnitude - vm[n], gaps[nodes + n] = t.wrapped(turned - va[n] * degree);
        vm[n] = magnitude, va[n] = turned * (1 / degree);
        beyond = larger(beyond, larger(magnitude - node.high[0], node.low[0] - magnitude));
        beyond = larger(beyond, larger(angle - node.high[1], node.low[1] - angle));
    }
    if (directions) {  // the trusted part of the gap is no error of the DipDNN's
        matrix = product(matrix, gaps, 2 * nodes, t.hidden, directions);
        matrix = product(matrix, t.hidden, directions, t.voltages, 2 * nodes);
        product(matrix, t.hidden, directions, t.shifts, f.shift_count);
        for (int n = 0; n < 2 * nodes; n++) gaps[n] -= t.voltages[n];
    }
    for (int n = 0; n < 2 * nodes; n++) mean += square(gaps[n]) * (Real(0.5) / nodes);
    for (int n = 0; n < 2 * nodes; n++) {
        T &std = t.states[VM_STD * nodes + n];
        std = square_root(square(std) + (square(gaps[n]) + mean) * (n < nodes ? Real(0.5) : 1 / (2 * square(degree))));
    }
    t.figures[RESIDUAL] = square_root(2 * mean), t.figures[BEYOND] = beyond;
}
