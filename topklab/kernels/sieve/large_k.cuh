// LargeK: more winners than one block can rank. The survivors live in global memory, and every step is a launch.
//
//   stage     steps                                                       file
//   guess     guess, filter                                               large_k_guess.cu
//   select    select_digit (once for each digit), gather                  large_k_select.cu
//             or select_in_block, which does all that in one launch
//   sort      scatter_to_buckets, rank_buckets                            large_k_buckets.cu
//             or count_digits, scan_counts, scatter_by_digit              large_k_digits.cu
//             (these three once for each digit)
//   write     transpose, only along an axis that is not last              large_k_transpose.cu
//
// WHAT RUNS WHEN. The host never waits for the device, so it cannot know whether a guess held. It makes the same
// launches either way, and each block looks at its row's RowState to see whether it has work. The select is a radix
// select: it finds a threshold digit by digit, and is done as soon as no more than `room` entries reach it. `room` is
// the plan's capacity if the sort that follows can drop losers, and otherwise k. There are three cases.
//
// 1. The guess held. The select works on the survivors. If buckets follow, all survivors fit in `room`, so every launch
//    of the select returns at once. Otherwise `room` is k, and the select finds exactly the winners.
// 2. The guess failed: there are fewer than k survivors, or their buffer overflowed. The select ignores them and works
//    on the row, which it reads once for each digit that it needs, and once more to gather. `gather` puts the entries
//    where the sort expects them, so the sort needs no special case. Each row's guess holds or fails by itself.
// 3. The plan has no sample. Then `filter` is not launched, and `guess` only clears the state (or select_in_block does,
//    and `guess` is not launched either). A row with no survivors looks like one whose guess failed, and is treated the
//    same way. If the radix sort follows, its first pass reads the row itself, in place of `gather`.
//
// large_k_launch.py lists the launches of a plan, and leaves out the steps that it never needs.
#pragma once
#include "common.cuh"
#include "topklab/block_scan.cuh"

constexpr int THREADS = PLAN_THREADS;
constexpr int WARPS = THREADS / WARP_THREADS;
constexpr int SELECT_BITS = 11;  // of a digit of the select
constexpr int SELECT_BINS = 1 << SELECT_BITS;

// What the launches for one row tell each other, in global memory.
struct RowState {
  Entry bound;            // the guess
  Entry threshold;        // the leading digits of the k-th entry that the select has found, with zeros below them
  Index survivors;        // that the filter found; above the capacity if the buffer overflowed
  Index reaching;         // entries that reach the threshold
  Index missing_winners;  // that are still to be found among the entries that start with the threshold's digits
  Index gathered;         // entries that `gather` has written
  u32 finished_blocks;    // of the current launch of select_digit
};
static_assert(sizeof(RowState) <= 8 * sizeof(Entry), "large_k_launch.py allots 8 entries for a RowState");

// Where a launch reads or writes. TENSORS is the input as a source, and the outputs as a target.
enum Place : u32 { TENSORS, SURVIVORS, SPARE };

// What every step gets. Each file extends it with the settings of its own steps.
struct Settings {
  RowState* states;
  Entry* survivors;  // `capacity` entries for each row
  Entry* spare;      // `room` entries for each row
  Index* table;      // first the select's histograms, and then the sort's counts
  TraceRecord* trace;
  i64 capacity;
  i64 room;  // how many entries the select may leave: k, or more if a sort will drop the losers among them
  u32 index_bits;
  u32 parts;  // blocks for each row, in this launch
  Place source;
  Place target;
};

// What every step starts from: the block's row, and which part of that row's work is the block's.
struct Job {
  const Settings& settings;
  const u32 row_number;
  const u32 part;
  const RowSegment row;
  const Output output;
  const Index k;
  const Index winners;  // k, or the length of a ragged row that is shorter
  RowState& state;

  static TOPKLAB_DEVICE Job of(const Tensors& tensors, const Layout& layout, const Settings& settings, u32 row_number,
                               u32 part) {
    const InputRow input(tensors, layout, row_number);
    const RowSegment row = segment_of(input, layout, Codec(settings.index_bits));
    return {.settings = settings,
            .row_number = row_number,
            .part = part,
            .row = row,
            .output = Output(tensors, layout, input, row.codec),
            .k = Index(layout.k),
            .winners = Index(min_of(layout.k, input.length)),
            .state = settings.states[row_number]};
  }

  TOPKLAB_DEVICE Job with_state(RowState& other) const {
    return {settings, row_number, part, row, output, k, winners, other};
  }

  // One thread for each row must call this before any step reads the state.
  TOPKLAB_DEVICE void reset_state(Entry bound) const {
    state = {.bound = bound, .reaching = row.length, .missing_winners = winners};
    if (TRACED) settings.trace[row_number] = TraceRecord::of(bound, row.codec, row.length);
  }

  // The row's share of SURVIVORS or of SPARE.
  TOPKLAB_DEVICE Entry* buffer(Place place) const {
    return place == SURVIVORS ? settings.survivors + row_number * settings.capacity
                              : settings.spare + row_number * settings.room;
  }

  // Whether the buffer of survivors holds every winner: enough entries reached the bound, and none was lost.
  TOPKLAB_DEVICE bool guess_held() const { return state.survivors >= winners && state.survivors <= settings.capacity; }

  TOPKLAB_DEVICE void write_to_target(Index slot, Entry entry) const {
    if (settings.target == TENSORS) output.write(slot, entry);
    else buffer(settings.target)[slot] = entry;
  }

  // Mark the output slots that a ragged row is too short to fill. The row's blocks share them, so all must call this.
  TOPKLAB_DEVICE void fill_empty_slots() const {
    if (settings.target != TENSORS) return;
    for (i64 slot = winners + i64(part) * THREADS + threadIdx.x; slot < k; slot += i64(settings.parts) * THREADS)
      output.write(slot, 0);
  }
};

// Wait for the step before, and find the block's job. Neighbouring blocks usually take the parts of one row. But
// strided rows share their sectors with neighbouring rows, so there neighbouring blocks take the same part of different
// rows, and find those sectors in the cache.
TOPKLAB_DEVICE Job begin_job(const Tensors& tensors, const Layout& layout, const Settings& settings) {
  const u32 fast_extent = STRIDED ? layout.rows : settings.parts;
  const u32 fast = blockIdx.x % fast_extent;
  const u32 slow = blockIdx.x / fast_extent;
  await_previous_kernel();
  admit_next_kernel();
  return Job::of(tensors, layout, settings, /*row_number=*/STRIDED ? fast : slow, /*part=*/STRIDED ? slow : fast);
}

// A file is compiled once for each of its steps. This defines the kernel PLAN_KERNEL, which runs the function
// PLAN_STEP. `StepSettings` is the file's extension of Settings.
#define LARGE_K_KERNEL(StepSettings)                                                         \
  extern "C" __global__ void __launch_bounds__(THREADS, PLAN_MIN_BLOCKS_PER_SM)              \
      PLAN_KERNEL(const Tensors tensors, const Layout layout, const StepSettings settings) { \
    PLAN_STEP(begin_job(tensors, layout, settings), settings);                               \
  }
