// Ordering very many winners: a stable radix sort, from the last digit to the first. See large_k.cuh.
//
// A first pass that reads the row itself meets tied keys in the order of their indices, so only the keys' digits
// take passes. It drops what lies below the threshold. The last pass drops whatever comes after the k-th.
#include "large_k.cuh"

constexpr int DIGIT_BITS = 8, BINS = 1 << DIGIT_BITS;
constexpr bool READS_ROW = PLAN_READS_ROW;
static_assert(THREADS == BINS);

struct Sorting : Settings {
  u32 shift;   // of this pass's digit
  u32 chunks;  // blocks per row that count and move
  u32 last;
};

// The greatest entries are in bin 0.
TOPKLAB_DEVICE u32 bin_of(Entry entry, const Sorting& settings) { return u32(~entry >> settings.shift) % BINS; }

// Per chunk, its entries in a bin; after `add_parts`, those of the chunks before it too.
TOPKLAB_DEVICE Index* counts_of(const Job& job, const Sorting& settings, u32 bin) {
  return settings.table + (u64(job.number) * BINS + bin) * settings.chunks;
}

// The block's share of the source.
TOPKLAB_DEVICE auto chunk_of(const Job& job, const Sorting& settings) {
  if constexpr (READS_ROW) {
    return part_of(job.elements, job.part, settings.chunks);
  } else {
    const Index count = settings.room == job.k ? job.winners : job.state.reaching;
    const auto [from, size] = part_within(count, job.part, settings.chunks);
    return Candidates<Entry>{job.buffer(settings.source) + from, u32(size)};
  }
}

// The least entry that takes part.
TOPKLAB_DEVICE Entry least_of(const Job& job) { return max_of(READS_ROW ? job.state.threshold : 0, Entry(NO_BOUND)); }

TOPKLAB_DEVICE void count(const Job& job, const Sorting& settings) {
  constexpr int IN_FLIGHT = 8;
  __shared__ u32 histogram[BINS + 1];  // counting the others in a bin of their own is quicker than a branch
  const Entry least = least_of(job);
  histogram[threadIdx.x] = 0;
  __syncthreads();
  for_entries<THREADS, IN_FLIGHT>(chunk_of(job, settings), [&](const Entry(&entries)[IN_FLIGHT]) {
#pragma unroll
    for (const Entry entry : entries) atomicAdd(&histogram[entry >= least ? bin_of(entry, settings) : BINS], 1);
  });
  __syncthreads();
  counts_of(job, settings, threadIdx.x)[job.part] = histogram[threadIdx.x];
}

// A warp turns one bin's counts into running sums.
TOPKLAB_DEVICE void add_parts(const Job& job, const Sorting& settings) {
  constexpr int IN_FLIGHT = 8;
  Index* const counts = counts_of(job, settings, job.part * WARPS + warp_id());
  Index before = 0;
  for (u32 first = lane_id(); first - lane_id() < settings.chunks; first += IN_FLIGHT * WARP_THREADS) {
    Index sums[IN_FLIGHT];
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; ++j)
      sums[j] = first + j * WARP_THREADS < settings.chunks ? counts[first + j * WARP_THREADS] : 0;
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; ++j) {
      sums[j] = inclusive_scan<WARP_THREADS>(sums[j]);
      if (first + j * WARP_THREADS < settings.chunks) counts[first + j * WARP_THREADS] = before + sums[j];
      before += broadcast<WARP_THREADS>(sums[j], WARP_THREADS - 1);
    }
  }
}

// Groups a tile of entries by bin in shared memory, keeping their order. A warp holds neighbouring entries.
struct Tile {
  static constexpr int EACH = sizeof(Entry) == 16 ? 6 : 12, SIZE = THREADS * EACH;

  Entry grouped[SIZE];
  u32 places[WARPS][BINS];  // first counts, then each warp's first place in each bin
  u32 warp_totals[WARPS];

  // Count the entry, and return how many the warp has counted in its bin before it. Entry 0 is not counted.
  TOPKLAB_DEVICE u32 take_number(Entry entry, u32 bin) {
    u32 alike = __ballot_sync(ALL_LANES, entry != 0);
    if (!alike) return 0;
#pragma unroll
    for (u32 bit = 1; bit < BINS; bit *= 2) alike &= match_bit(bin, bit);
    u32& count = places[threadIdx.x / WARP_THREADS][bin];
    const u32 number = count + __popc(alike & lanemask_lt());
    __syncwarp();
    if (alike >> lane_id() == 1) count = number + 1;
    __syncwarp();
    return number;
  }

  struct Grouping {
    u32 start, count;  // of the thread's bin
    u32 total;
  };

  // `grouped` may be read after one more barrier.
  TOPKLAB_DEVICE Grouping group(const Entry (&entries)[EACH], const Sorting& settings) {
    u32 numbers[EACH], counts[WARPS], count = 0;
#pragma unroll
    for (u32 bin = 0; bin < BINS; bin += WARP_THREADS) places[threadIdx.x / WARP_THREADS][bin + lane_id()] = 0;
    __syncwarp();
#pragma unroll
    for (int j = 0; j < EACH; ++j) numbers[j] = take_number(entries[j], bin_of(entries[j], settings));
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) count += counts[warp] = places[warp][threadIdx.x];
    const auto [start, total] = block_exclusive_scan<THREADS>(count, warp_totals);
#pragma unroll
    for (u32 warp = 0, place = start; warp < WARPS; place += counts[warp++]) places[warp][threadIdx.x] = place;
    __syncthreads();
#pragma unroll
    for (int j = 0; j < EACH; ++j)
      if (entries[j])
        grouped[places[threadIdx.x / WARP_THREADS][bin_of(entries[j], settings)] + numbers[j]] = entries[j];
    return {start, count, total};
  }
};

// Each thread looks after one bin: it knows where the chunk's next entry in that bin goes.
TOPKLAB_DEVICE void move(const Job& job, const Sorting& settings) {
  __shared__ Tile tile;
  __shared__ Index offsets[BINS], warp_totals[WARPS];  // from a place in the tile to one in the target
  const Index* const counts = counts_of(job, settings, threadIdx.x);
  const Index end = settings.last ? job.winners : settings.room;
  Index next = job.part ? counts[job.part - 1] : 0;
  next += block_exclusive_scan<THREADS>(counts[settings.chunks - 1], warp_totals).before;
  const auto chunk = chunk_of(job, settings);
  const Entry least = least_of(job);
  for (u32 first = 0; first < chunk.length; first += Tile::SIZE) {
    Entry entries[Tile::EACH];
    load_entries<WARP_THREADS>(chunk, first + threadIdx.x / WARP_THREADS * WARP_THREADS * Tile::EACH + lane_id(),
                               entries);
    const u32 open_bins = __syncthreads_count(next < end);
#pragma unroll
    for (Entry& entry : entries)
      if (entry < least || bin_of(entry, settings) >= open_bins) entry = 0;
    const auto [start, count, total] = tile.group(entries, settings);
    offsets[threadIdx.x] = next - start, next += count;
    __syncthreads();
#pragma unroll 4
    for (u32 i = threadIdx.x; i < total; i += THREADS) {
      const Entry entry = tile.grouped[i];
      if (const Index place = offsets[bin_of(entry, settings)] + i; place < end) job.put(place, entry);
    }
  }
  job.fill_empty_slots();
}

LARGE_K_KERNEL(Sorting)
