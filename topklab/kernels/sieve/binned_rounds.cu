// The sorted top k of a row that fits in one block's registers, where one sort of all winners would not fit or be slow.
//
// The block counts the row once, as binned_select.cuh does, and then sorts the winners in several rounds. Each round
// has a cut of its own in that histogram, and takes the elements after the previous round's cut, up to and including
// its own. So a round may take a few elements more than its share, and only the last has to drop any:
//
//   bin        0    1    2  |  3    4  |  5  ...      with k = 16 and two rounds
//   elements   1    2    6  |  4    5  |  9  ...
//              ranks 0 to 8 | 9 to 17  |              the cuts are the bins of the 8th best and of the 16th
//
// With few rows, several blocks each load and count a copy of the whole row, and divide the rounds among them. They
// find the same cuts, so they need not talk to each other.
#include "binned_sort.cuh"

constexpr u32 MAX_ROUNDS = 64;  // as in sizes.py

struct Settings {
  TraceRecord* trace;
  u32 index_bits;
  u32 log2_copies;
  u32 rounds;            // of all copies together
  u32 prefetched_bytes;  // by each block
};

// The best elements of the row, up to and including a cut.
struct Prefix {
  Mask items = 0;  // of this thread
  u32 size = 0;
  u32 last_bin = 0;
  bool was_crowded = false;  // The last bin had too many elements, and was refined.
};

// It is kept out of line so that it takes no registers from the usual way.
__device__ __noinline__ Division refine_out_of_line(RowSegment row, u32 wanted, Division division) {
  return refine(Cluster{0}, row, wanted, division);
}

// Loading the row again from the L2 cache is quicker than keeping it would be, since the sort needs the registers.
// `load` skips the tiles past the row's end, so the words are cleared first. That tells the compiler that no old word
// has to outlive the sort.
TOPKLAB_DEVICE void reload(TiledItems& items, const RowSegment& row) {
#pragma unroll
  for (Key& word : items.words) word = 0;
  items.load(row);
}

// The prefix with the `wanted` best elements and fewer than MAX_CANDIDATES others. It starts with a barrier.
TOPKLAB_DEVICE Prefix prefix_with(u32 wanted, Cut cut, const RowSegment& row, LinearBins bins, TiledItems& items) {
  __syncthreads();
  Division division = divide(items, bins, cut);
  const bool is_crowded = cut.size > MAX_CANDIDATES;
  if (is_crowded) {
    TOPKLAB_PHASE("refine");
    division = refine_out_of_line(row, wanted, division);
    reload(items, row);
  }
  return {division.winners | division.candidates, division.cut.before + division.cut.size, cut.bin, is_crowded};
}

// Fill the block's entries with the elements that `next` has beyond `done`. It also clears the ranker's counters for
// the sort that follows, and ends with a barrier.
TOPKLAB_DEVICE void list_round(Prefix done, Prefix next, const RowSegment& row, u32 k, const TiledItems& items) {
  BinnedMemory& memory = binned_memory();
  if (threadIdx.x == 0) memory.select.winner_count = 0;
  memory.ranker.clear_counters();
  __syncthreads();
  const Listing listing = list_items(row, k, items, {next.items & ~done.items, 0, Cut{}});
  emit_listed(row, k, listing.stretch, 0, [&](u32 slot, Entry entry) { memory.entries[slot] = entry; });
  __syncthreads();
}

// A crowded cut shows that the histogram's bins suit the data poorly, so the sort then does without them.
TOPKLAB_DEVICE void sort_round_and_write(Prefix done, Prefix next, LinearBins bins, u32 k, const Output& output) {
  const Unsorted list = {next.size - done.size, min_of(next.size, k) - done.size, done.size};
  if (next.was_crowded) sort_and_write(list, output);
  else sort_by_depth_and_write(list, bins, done.last_bin, next.last_bin, output);
}

extern "C" __global__ void __launch_bounds__(THREADS, PLAN_MIN_BLOCKS_PER_SM)
    binned_rounds(const Tensors tensors, const Layout layout, const Settings settings) {
  __shared__ Cut cuts[MAX_ROUNDS];  // The sort overwrites the histogram, so all cuts are found before the first round.
  const Cluster copies{settings.log2_copies};
  const Cluster alone{0};
  const u32 k = layout.k;
  const InputRow input(tensors, layout, copies.number);  // It reads no memory, because the row is of full length.
  const RowSegment row = segment_of(input, layout, Codec(settings.index_bits));
  if (settings.prefetched_bytes > 0 && threadIdx.x == THREADS - 1)
    prefetch_share(input.input, row.length, copies.block, settings.prefetched_bytes);
  await_previous_kernel();

  const Output output(tensors, layout, input, row.codec);
  TiledItems items(alone, row.length, /*is_read_again=*/true);
  fill_histogram(row, k, items, output);
  admit_next_kernel();
  const LinearBins bins = binned_memory().select.bins;

  // A later copy also needs the cut of the round before its own first one, to know where that starts.
  TOPKLAB_PHASE("cut");
  const u32 first_round = copies.block * (settings.rounds >> settings.log2_copies);
  const u32 end_round = first_round + (settings.rounds >> settings.log2_copies);
  const u32 first_cut = max_of(first_round, 1u) - 1;
  const auto wanted_after = [&](u32 round) { return (round + 1) * k / settings.rounds; };
#pragma unroll 1
  for (u32 round = first_cut; round < end_round; ++round) {
    const Cut cut = binned_memory().select.histogram.find(alone, wanted_after(round));
    if (threadIdx.x == 0) cuts[round] = cut;
  }
  __syncthreads();

  Prefix done;
#pragma unroll 1
  for (u32 round = first_cut; round < end_round; ++round) {
    TOPKLAB_PHASE("divide");
    const Prefix next = prefix_with(wanted_after(round), cuts[round], row, bins, items);
    if (round >= first_round) {
      TOPKLAB_PHASE("winners");
      list_round(done, next, row, k, items);
      TOPKLAB_PHASE("rank");
      sort_round_and_write(done, next, bins, k, output);
      if (round + 1 == end_round) break;
      TOPKLAB_PHASE("load");
      reload(items, row);
    }
    done = next;
  }

  if (TRACED && end_round == settings.rounds && threadIdx.x == 0) {
    const FirstCut last_cut = {bins, cuts[end_round - 1].bin};
    settings.trace[input.number] = row.length == k ? TraceRecord::of(NO_BOUND, row.codec, k) : record_of(row, last_cut);
  }
}
