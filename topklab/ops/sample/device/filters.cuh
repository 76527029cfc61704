// What one row's keywords ask for. Values that the host would have refused get their stated meaning here.
#pragma once
#include "keywords.cuh"
#include "philox.cuh"
#include "weights.cuh"

struct Filters {
  float given_temperature;
  float top_p;
  float min_p;

  // The comparisons are written so that a NaN makes the row greedy, or turns a filter off.
  TOPKLAB_DEVICE bool is_greedy() const { return !(given_temperature > 0); }
  TOPKLAB_DEVICE bool has_top_p() const { return top_p < 1; }
  TOPKLAB_DEVICE bool has_min_p() const { return min_p > 0; }

  TOPKLAB_DEVICE Temperature temperature() const { return Temperature(is_greedy() ? 1 : given_temperature); }

  // The last token that top_p keeps is the one at this fraction of the mass. The fraction is just under top_p, so that
  // a prefix whose share is exactly top_p ends there.
  TOPKLAB_DEVICE u64 top_p_fraction() const { return max_of(to_mass(max_of(top_p, 0.f), 0x1p64f), 1ull) - 1; }

  // min_p keeps a token whose log2_weight, against the row's maximum, is at least this.
  TOPKLAB_DEVICE float min_log2_weight() const { return has_min_p() ? min_of(log2f(min_p), 0.f) : -FLOAT_MAX; }
};

// The keywords of `sample`. Each is fetched from the lanes that hold it only where it is used, which saves registers.
struct SampleKeywords {
  enum Place { TEMPERATURE, TOP_K, TOP_P, MIN_P, SEED, OFFSET };

  RowKeywords of_row;
  u64 seed_step;  // what this row adds to the seed

  TOPKLAB_DEVICE i64 top_k() const { return of_row.as_integer(TOP_K); }
  TOPKLAB_DEVICE Filters filters() const {
    return {of_row.as_float(TEMPERATURE), of_row.as_float(TOP_P), of_row.as_float(MIN_P)};
  }
  TOPKLAB_DEVICE RandomStream random() const {
    return {of_row.as_integer(SEED) + seed_step, u64(of_row.as_integer(OFFSET))};
  }
};
