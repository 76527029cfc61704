// More winners than a block can rank. The same steps run as separate kernels, with the buffers in global memory:
//
//   guess -> filter                                           large_k_guess.cu
//   narrow (once per digit) -> gather, or select_alone        large_k_select.cu
//   then, to order the winners: deal -> rank_buckets          large_k_buckets.cu
//   or: count -> add_parts -> move (once per digit)           large_k_digits.cu
//   and for strided outputs: across                           large_k_across.cu
//
// If the guess fails, `narrow` and `gather` read the row in place of the survivors: a plain radix select.
// large_k.py leaves out the steps that a plan does not need.
#pragma once
#include "common.cuh"
#include "topklab/block.cuh"

constexpr int THREADS = PLAN_THREADS, WARPS = THREADS / WARP_THREADS;
constexpr int SELECT_BITS = 11, SELECT_BINS = 1 << SELECT_BITS;

struct RowState {   // large_k.py allots 8 entries for it
  Entry bound;      // the guess
  Entry threshold;  // the known leading bits of the k-th entry
  Index survivors;  // offered, which may be more than the buffer holds
  Index reaching;   // entries that reach the threshold
  Index missing;    // winners yet to find among the entries that share its bits
  Index gathered;
  u32 finished_blocks;
};
static_assert(sizeof(RowState) <= 8 * sizeof(Entry));

// Where a launch reads or writes. TENSORS is the input as a source, and the outputs as a target.
enum Place : u32 { TENSORS, SURVIVORS, SPARE };

struct Settings {
  RowState* states;
  Entry* survivors;  // `capacity` per row
  Entry* spare;      // `room` per row
  Index* table;      // the select's histograms, and then the sort's counts
  TraceRecord* trace;
  i64 capacity;
  i64 room;  // how many entries the selection may leave: k, or more if a sort will drop the rest
  u32 index_bits;
  u32 parts;  // blocks per row, in this launch
  Place source, target;
};

// What every kernel starts from: its block's row, and its part of that row's work.
struct Job {
  const Settings& settings;
  const u32 number, part;
  const RowElements elements;
  const Output output;
  const Index k, winners;  // fewer than k in a short row
  RowState& state;

  static TOPKLAB_DEVICE Job of(const Tensors& tensors, const Layout& layout, const Settings& settings, u32 number,
                               u32 part) {
    const InputRow row(tensors, layout, number);
    const RowElements elements = elements_of(row, layout, Codec(settings.index_bits));
    return {settings,
            number,
            part,
            elements,
            Output(tensors, layout, row, elements.codec),
            Index(layout.k),
            Index(min_of(layout.k, row.length)),
            settings.states[number]};
  }

  TOPKLAB_DEVICE Job with(RowState& other) const {
    return {settings, number, part, elements, output, k, winners, other};
  }

  // One thread per row calls it first.
  TOPKLAB_DEVICE void start(Entry bound) const {
    state = {.bound = bound, .reaching = elements.length, .missing = winners};
    if (TRACED) settings.trace[number] = TraceRecord::of(bound, elements.codec, elements.length);
  }

  TOPKLAB_DEVICE Entry* buffer(Place place) const {
    return place == SURVIVORS ? settings.survivors + number * settings.capacity
                              : settings.spare + number * settings.room;
  }

  // Whether the survivors are complete and hold every winner.
  TOPKLAB_DEVICE bool guess_held() const { return state.survivors >= winners && state.survivors <= settings.capacity; }

  TOPKLAB_DEVICE void put(Index place, Entry entry) const {
    if (settings.target == TENSORS) output.write(place, entry);
    else buffer(settings.target)[place] = entry;
  }

  // Every block of a launch that writes the outputs calls it.
  TOPKLAB_DEVICE void fill_empty_slots() const {
    if (settings.target != TENSORS) return;
    for (i64 slot = winners + i64(part) * THREADS + threadIdx.x; slot < k; slot += i64(settings.parts) * THREADS)
      output.write(slot, 0);
  }
};

// Strided rows share their sectors, so their blocks for one part run side by side.
TOPKLAB_DEVICE Job begin(const Tensors& tensors, const Layout& layout, const Settings& settings) {
  const u32 across = STRIDED ? layout.rows : settings.parts, fast = blockIdx.x % across, slow = blockIdx.x / across;
  await_previous_kernel();
  admit_next_kernel();
  return Job::of(tensors, layout, settings, STRIDED ? fast : slow, STRIDED ? slow : fast);
}

// A build holds one step of its file, which PLAN_STEP names. `Own` is the file's extension of the settings.
#define LARGE_K_KERNEL(Own)                                                         \
  extern "C" __global__ void __launch_bounds__(THREADS, PLAN_BLOCKS)                \
      PLAN_KERNEL(const Tensors tensors, const Layout layout, const Own settings) { \
    PLAN_STEP(begin(tensors, layout, settings), settings);                          \
  }
