/* What `compiled.py` hands over. Every field is one word, and Python fills them in by their names. */
#pragma once
#include "lanes.h"

typedef const float *Floats;
typedef const Count *Counts;
typedef const Map *Maps;

/* A slot is an input or, after those, an output. `noise` is the inputs' variances, then the ways of growing. */
#define MODEL(X) \
    X(Count, sources) X(Count, loads) X(Count, nodes) X(Count, flows) X(Count, factors) X(Count, layers) \
    X(Count, inputs) X(Count, outputs) X(Count, read_inputs) X(Count, most_steps) \
    /* By slot */ \
    X(Counts, columns) X(Floats, std_share) X(Floats, std_floor) X(Floats, least_std) X(Floats, lowest) \
    X(Floats, highest) \
    /* The prior, and the history's envelope */ \
    X(Counts, is_read) X(Floats, mean) X(Floats, scale) X(Floats, sharpness) X(Maps, precision) \
    X(Maps, precision_root) X(Floats, centre) X(Floats, reach) X(Floats, farthest) \
    /* The twin */ \
    X(Counts, load_nodes) X(Counts, flow_nodes) X(Floats, ka_per_pu) X(Floats, frame_rad) X(Floats, start_pu) \
    X(Maps, to_loads) X(Maps, to_outputs) \
    /* The DipDNN's inverse, and the trust in it */ \
    X(Floats, dipdnn_centre) X(Floats, kinks) X(Floats, gains) X(Floats, roundings) X(Maps, dipdnn) \
    X(Maps, linear) X(Maps, into) X(Maps, out) X(Maps, to_trusted) X(Maps, from_trusted) \
    /* The errors */ \
    X(Maps, leverage) X(Floats, local_variance) X(Floats, mean_current) X(Maps, noise_to_own) \
    X(Maps, noise_to_factors) X(Maps, noise_to_voltages) X(Floats, shared) X(Maps, to_pull) X(Maps, to_information) \
    X(Maps, from_amplitudes) X(Maps, from_covariance) X(Floats, jacobian) X(Maps, to_push) X(Maps, to_alone) \
    /* Single numbers, which the Python modules explain */ \
    X(Floats, weak_share) X(Floats, tail_degrees) X(Floats, far_leverage) X(Floats, far_margin) \
    X(Floats, largest_std) X(Floats, no_solution_pu) X(Floats, tolerance_pu) X(Floats, alarm_voltage) \
    X(Floats, alarm_flow) X(Floats, alarm_prior) X(Floats, alarm_fit) X(Floats, alarm_input) X(Floats, suspect_fit) \
    X(Floats, suspect_input) X(Floats, log_odds_of_junk) X(Floats, junk_voltage_pu) X(Floats, junk_power_scales) \
    X(Floats, least_evidence)

/* Readings and results, all float64 or all float32. Steps are in bytes, and `std` may be null. */
#define JOB(X) \
    X(Count, is_refined) X(Count, is_double) X(Count, channels) X(Count, extrapolated) \
    X(const char *, z) X(Count, z_row_step) X(Count, z_step) \
    X(const char *, std) X(Count, std_row_step) X(Count, std_step) \
    X(void *, vm_pu) X(void *, va_degree) X(void *, vm_pu_std) X(void *, va_degree_std) X(void *, residual) \
    X(void *, expected) X(int8_t *, status) X(int64_t *, redundancy) X(int8_t *, next_path)

#define DECLARE(type, name) type name;
typedef struct { MODEL(DECLARE) } Model;
typedef struct { JOB(DECLARE) } Job;

/* As `tuning.Next`. An alarmed snapshot comes back here for the full test. */
enum { DONE, GENERAL, REFERENCE, ALARMED };
enum { GROWTHS = 5 };

/* A tile's arrays, with their numbers of rows. */
#define ARRAYS(X) \
    X(x, inputs) X(start, inputs) X(noise, inputs + GROWTHS) X(drive, inputs) X(v_pu, inputs) X(spare, inputs + outputs + factors) \
    X(spare_too, inputs + outputs + factors) X(prior_pull, inputs) X(push, inputs) X(alone, inputs) \
    X(cross, inputs * factors) X(y, outputs) X(y_variance, outputs) X(predicted, outputs) X(own, outputs) \
    X(weight, outputs) X(weighed, outputs) X(moved, outputs) X(common, outputs) X(squared, outputs) \
    X(voltages, outputs) X(variance, outputs) X(per_p, m->flows) X(per_q, m->flows) X(prior_variance, factors) \
    X(pull, factors) X(amplitudes, factors) X(slopes, factors) X(covariance, pair(factors, 0))

#define POINTER(name, rows) Row *name;
typedef struct {
    ARRAYS(POINTER)
    Count *read, reads, voltmeters; /* The outputs that any lane reads, and how many of those are voltages. */
    Row residual, redundancy, distance, chi_square, leniency;
    Row unfit; /* Not zero, or NaN, where this path cannot serve. */
} Tile;
