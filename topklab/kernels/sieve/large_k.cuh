// More winners than a block can rank. The same steps run as separate kernels, with the buffers in global memory:
//
//   guess -> filter -> narrow (once per digit) -> gather [-> sort_tiles -> merge_runs (repeated)]
//
// If the guess fails, `narrow` and `gather` read the row in place of the survivors: a plain radix select.
#pragma once
#include "common.cuh"

constexpr int DIGIT_BITS = 11, BINS = 1 << DIGIT_BITS;

struct RowState {   // launch.py allots (BINS + 16) indices for it
  Entry bound;      // the guess
  Entry threshold;  // the known leading bits of the k-th entry; once `settled`, exactly the winners reach it
  Index survivors;  // offered, which may be more than the buffer holds
  Index missing;    // winners yet to find among the entries that share those bits
  Index gathered;
  u32 settled, finished_blocks;
  Index histogram[BINS];
};
static_assert(sizeof(RowState) <= (BINS + 16) * sizeof(Index));

struct Settings {
  RowState* states;
  Entry* survivors;  // `capacity` per row
  Entry* winners;    // k per row
  TraceRecord* trace;
  i64 capacity;
  u32 index_bits, sample_every, sample_rank;
  u32 parts;  // blocks per row, in this launch
  u32 step;   // which digit or merge this launch handles
  u32 last;   // whether this launch writes the outputs
};

// What every kernel starts from: its block's row, and its part of that row's work.
struct Job {
  u32 number, part;
  InputRow row;
  Codec codec;
  i64 winners;  // k, or fewer in a short row

  TOPKLAB_DEVICE Job(const Tensors& tensors, const Layout& layout, const Settings& settings)
      : number(blockIdx.x / settings.parts),
        part(blockIdx.x % settings.parts),
        row(tensors, layout, number),
        codec(settings.index_bits),
        winners(lesser(layout.k, row.length)) {}
};

TOPKLAB_DEVICE Job begin(const Tensors& tensors, const Layout& layout, const Settings& settings) {
  await_previous_kernel();
  admit_next_kernel();
  return Job(tensors, layout, settings);
}
