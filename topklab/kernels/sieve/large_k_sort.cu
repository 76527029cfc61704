// Ordering the winners for a large k: a merge sort. See large_k.cuh. PLAN_STEP names the function that a build runs.
#include "large_k.cuh"
#include "topklab/rank.cuh"

constexpr int THREADS = 512, EACH = sizeof(Entry) == 16 ? 4 : 8,
              TILE = THREADS * EACH;  // a block makes one tile of the output

// Runs go back and forth between the two buffers: the winners' holds them before every even merge.
TOPKLAB_DEVICE Entry* runs_before(u32 merge, const Job& job, const Layout& layout, const Settings& settings) {
  return merge % 2 ? settings.survivors + job.number * settings.capacity : settings.winners + job.number * layout.k;
}

TOPKLAB_DEVICE void write_tile(const Tensors& tensors, const Layout& layout, const Settings& settings, const Job& job,
                               const Entry* tile, u32 count, Entry* runs) {
  const i64 first = i64(job.part) * TILE;
  const Output output(tensors, layout, job.row, job.codec);
#pragma unroll 2
  for (u32 i = threadIdx.x; i < count; i += THREADS) {
    if (settings.last) output.write(first + i, tile[i]);
    else runs[first + i] = tile[i];
  }
}

TOPKLAB_DEVICE u32 tile_size(const Job& job) {
  return greater(0ll, lesser(i64(TILE), job.winners - i64(job.part) * TILE));
}

TOPKLAB_DEVICE void sort_tiles(const Tensors& tensors, const Layout& layout, const Settings& settings) {
  struct Shared {
    Ranking<Entry, THREADS> ranking;
    Ranking<Entry, THREADS>::Scratch scratch;
    Entry tile[TILE];
  };
  Shared& shared = dynamic_shared<Shared>();
  const Job job = begin(tensors, layout, settings);
  const u32 count = tile_size(job);
  Entry* const runs = runs_before(0, job, layout, settings);
#pragma unroll
  for (int j = 0; j < EACH; ++j)
    if (const u32 i = j * THREADS + threadIdx.x; i < count) shared.tile[i] = runs[i64(job.part) * TILE + i];
  shared.ranking.survey_and_rank(shared.tile, count, 0, count, shared.scratch,
                                 [&](u32 rank, Entry entry) { shared.tile[rank] = entry; });
  __syncthreads();
  write_tile(tensors, layout, settings, job, shared.tile, count, runs);
}

// How many of the `taken` greatest entries of two sorted runs come from the first. A warp searches 32 places at once.
TOPKLAB_DEVICE i64 share_of_first(const Entry* a, i64 a_size, const Entry* b, i64 b_size, i64 taken) {
  i64 low = greater(0ll, taken - b_size), high = lesser(taken, a_size);
  while (low < high) {
    const i64 step = (high - low + WARP - 1) / WARP, probe = low + lane_id() * step;
    const int inside = __popc(__ballot_sync(ALL_LANES, probe < high && a[probe] > b[taken - 1 - probe]));
    high = lesser(high, low + inside * step);
    low = inside ? low + (inside - 1) * step + 1 : low;
  }
  return low;
}

// Merge the sorted tile[0..split) and tile[split..count) in place; each thread makes EACH neighbouring entries.
TOPKLAB_DEVICE void merge_tile(Entry* tile, u32 split, u32 count) {
  const u32 before = lesser(threadIdx.x * EACH, count);
  u32 a = before - lesser(before, count - split);
  for (u32 high = lesser(before, split); a < high;) {
    const u32 middle = (a + high) / 2;
    if (tile[middle] > tile[split + before - 1 - middle]) a = middle + 1;
    else high = middle;
  }
  u32 b = split + before - a;
  Entry merged[EACH], from_a = a < split ? tile[a] : 0, from_b = b < count ? tile[b] : 0;
#pragma unroll
  for (Entry& entry : merged) {
    entry = greater(from_a, from_b);
    if (from_a > from_b) from_a = ++a < split ? tile[a] : 0;
    else from_b = ++b < count ? tile[b] : 0;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < EACH; ++i) tile[threadIdx.x * EACH + i] = merged[i];
  __syncthreads();
}

TOPKLAB_DEVICE void merge_runs(const Tensors& tensors, const Layout& layout, const Settings& settings) {
  alignas(16) __shared__ Entry tile[TILE];
  __shared__ i64 shares[2];
  const Job job = begin(tensors, layout, settings);
  const u32 count = tile_size(job), warp = threadIdx.x / WARP;
  if (count == 0) return;
  const i64 run = i64(TILE) << settings.step, first = i64(job.part) * TILE, pair = first & -2 * run,
            before = first - pair;
  const i64 a_size = lesser(run, job.winners - pair), b_size = lesser(run, job.winners - pair - a_size);
  const Entry *const a = runs_before(settings.step, job, layout, settings) + pair, *const b = a + a_size;
  if (warp < 2) {
    const i64 share = share_of_first(a, a_size, b, b_size, before + warp * count);
    if (lane_id() == 0) shares[warp] = share;
  }
  __syncthreads();
  const u32 split = shares[1] - shares[0];
#pragma unroll
  for (int j = 0; j < EACH; ++j)
    if (const u32 i = j * THREADS + threadIdx.x; i < count)
      tile[i] = i < split ? a[shares[0] + i] : b[before - shares[0] + i - split];
  __syncthreads();
  merge_tile(tile, split, count);
  write_tile(tensors, layout, settings, job, tile, count, runs_before(settings.step + 1, job, layout, settings));
}

extern "C" __global__ void __launch_bounds__(THREADS)
    PLAN_KERNEL(const Tensors tensors, const Layout layout, const Settings settings) {
  PLAN_STEP(tensors, layout, settings);
}
