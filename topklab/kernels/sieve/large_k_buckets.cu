// Ranking the survivors of a large k in two launches: a sample sort. See large_k.cuh.
//
// Splitters from a sample of the survivors cut them into buckets that lie in order. Entries are distinct, so ties and
// the values' distribution make no difference to the buckets' sizes. Each block of `deal` groups one tile of the
// survivors by bucket, and each block of `rank_buckets` collects one bucket from all the tiles.
#include "large_k.cuh"
#include "topklab/rank.cuh"

using Ranker = Ranking<Entry, THREADS>;
constexpr u32 MOST = Ranker::MOST, EACH = MOST / THREADS;
constexpr u32 SAMPLES_PER_BUCKET = 8;  // then one bucket in 60,000 exceeds 3.2 times the mean

struct Dealing : Settings {
  u32 tiles;         // at most THREADS, of at most MOST entries
  u32 bucket_size;   // on average
  u32 most_buckets;  // the last of them takes all the rest, which very seldom holds a winner
  u32 sorted;
};

struct Shared {  // shapes.py's shared_bytes is an upper bound on its size
  Ranker ranking;
  Ranker::Scratch scratch;
  union {
    Entry splitters[THREADS];  // the least entry of each bucket
    u32 places[THREADS];       // of each tile's share of the bucket, less its start
  };
  u32 starts[THREADS];  // of each bucket in the tile, or of each tile's share in the bucket
  u64 warp_totals[WARPS];
  u32 count;
  alignas(16) Entry entries[MOST];
};

// How a row's survivors are cut up, as both launches work it out.
struct Cuts {
  u32 count, samples, buckets, tile_size;
  Index* starts;  // [bucket][tile], with one bucket more for the ends

  TOPKLAB_DEVICE Cuts(const Job& job, const Dealing& settings)
      : count(job.guess_held() ? job.state.survivors : job.state.gathered),
        samples((count + settings.bucket_size - 1) / settings.bucket_size * SAMPLES_PER_BUCKET),
        buckets(min_of(samples / SAMPLES_PER_BUCKET, settings.most_buckets)),
        tile_size((count + settings.tiles - 1) / settings.tiles),
        starts(settings.table + u64(job.number) * (settings.most_buckets + 1) * settings.tiles) {}
};

// The greatest i below `end` for which holds(1) to holds(i) are all true, given that no true follows a false.
template <typename Test>
TOPKLAB_DEVICE u32 last_where(u32 end, Test holds) {
  u32 at = 0;
#pragma unroll
  for (u32 step = THREADS / 2; step; step /= 2)
    if (at + step < end && holds(at + step)) at += step;
  return at;
}

// Every block draws the same sample, which is quicker than a launch for it: one entry from each of equal stretches.
TOPKLAB_DEVICE void choose_splitters(Shared& shared, const Entry* survivors, const Cuts& cuts) {
  const u32 samples = cuts.samples,
            stretch = (cuts.count << 10) / samples;  // in 1024ths
  Range range;
#pragma unroll 4
  for (u32 i = threadIdx.x; i < samples; i += THREADS)
    range.include(shared.entries[i] = survivors[(i * stretch >> 10) + __umulhi(i * 0x9e3779b9, stretch >> 10)]);
  shared.ranking.prepare(range);
  __syncthreads();
  const u32 wanted = (cuts.buckets - 1) * SAMPLES_PER_BUCKET;
  shared.ranking.rank(shared.entries, samples, 0, wanted, shared.scratch, [&](u32 rank, Entry entry) {
    if ((rank + 1) % SAMPLES_PER_BUCKET == 0) shared.splitters[rank / SAMPLES_PER_BUCKET] = entry;
  });
}

TOPKLAB_DEVICE void deal(const Job& job, const Dealing& settings) {
  Shared& shared = dynamic_shared<Shared>();
  const Cuts cuts(job, settings);
  const u32 first = min_of(job.part * cuts.tile_size, cuts.count), size = min_of(cuts.tile_size, cuts.count - first);
  Entry entries[EACH];
  load_entries<THREADS>(Candidates<Entry>{job.buffer(SURVIVORS) + first, size}, threadIdx.x, entries);
  shared.starts[threadIdx.x] = 0;
  if (cuts.buckets > 1) choose_splitters(shared, job.buffer(SURVIVORS), cuts);
  __syncthreads();

  u32 buckets[EACH], slots[EACH];
#pragma unroll
  for (int j = 0; j < EACH; ++j) {
    if (!entries[j]) break;
    buckets[j] = last_where(cuts.buckets, [&](u32 bucket) { return entries[j] < shared.splitters[bucket - 1]; });
    slots[j] = atomicAdd(&shared.starts[buckets[j]], 1);
  }
  __syncthreads();
  const u32 start = block_exclusive_scan<THREADS>(u64(shared.starts[threadIdx.x]), shared.warp_totals).before;
  shared.starts[threadIdx.x] = start;
  if (threadIdx.x <= settings.most_buckets) cuts.starts[threadIdx.x * settings.tiles + job.part] = start;
  __syncthreads();
#pragma unroll
  for (int j = 0; j < EACH; ++j)
    if (entries[j]) shared.entries[shared.starts[buckets[j]] + slots[j]] = entries[j];
  __syncthreads();
  for (u32 i = threadIdx.x; i < size; i += THREADS) job.buffer(SPARE)[first + i] = shared.entries[i];
}

// A block's bucket: the shares that the tiles have of it, one after another.
struct Bucket {
  const Entry* dealt;
  u32 tiles, first_rank, size;

  // Holds two barriers.
  TOPKLAB_DEVICE Bucket(const Job& job, const Dealing& settings, const Cuts& cuts)
      : dealt(job.buffer(SPARE)), tiles(settings.tiles) {
    Shared& shared = dynamic_shared<Shared>();
    const Index* const column = cuts.starts + job.part * tiles + threadIdx.x;
    const u32 begin = threadIdx.x < tiles ? column[0] : 0, end = threadIdx.x < tiles ? column[tiles] : 0;
    const auto [before, total] = block_exclusive_scan<THREADS>(u64(begin) << 32 | (end - begin), shared.warp_totals);
    first_rank = total >> 32, size = total;
    shared.starts[threadIdx.x] = before, shared.places[threadIdx.x] = threadIdx.x * cuts.tile_size + begin - before;
    __syncthreads();
  }

  // Call take(position, entry) for the positions from `from` to before `to`, which are at most MOST.
  template <typename Take>
  TOPKLAB_DEVICE void read(u32 from, u32 to, Take take) const {
    const Shared& shared = dynamic_shared<Shared>();
    Entry entries[EACH] = {};
#pragma unroll
    for (int j = 0; j < EACH; ++j) {
      const u32 position = from + j * THREADS + threadIdx.x;
      if (position >= to) break;
      const u32 tile = last_where(tiles, [&](u32 tile) { return shared.starts[tile] <= position; });
      entries[j] = dealt[shared.places[tile] + position];
    }
#pragma unroll
    for (int j = 0; j < EACH; ++j)
      if (entries[j]) take(from + j * THREADS + threadIdx.x, entries[j]);
  }
};

// Sort the `wanted` greatest of the first `count` entries in place. Needs a `prepare` before; ends with a barrier.
TOPKLAB_DEVICE void sort_entries(Shared& shared, u32 count, u32 wanted) {
  shared.ranking.rank(shared.entries, count, 0, wanted, shared.scratch,
                      [&](u32 rank, Entry entry) { shared.entries[rank] = entry; });
  __syncthreads();
}

// For a bucket that does not fit: leave the MOST / 2 greatest of its entries below `limit` (0: none) in order.
__device__ __noinline__ void sort_below(Bucket bucket, Entry limit) {
  Shared& shared = dynamic_shared<Shared>();
  for (u32 from = 0, kept = 0; from < bucket.size;) {
    const u32 to = min_of(bucket.size, from + MOST - kept);
    if (threadIdx.x == 0) shared.count = kept;
    __syncthreads();
    bucket.read(from, to, [&](u32, Entry entry) {
      if (!limit || entry < limit) shared.entries[atomicAdd(&shared.count, 1)] = entry;
    });
    __syncthreads();
    const u32 count = shared.count;
    from = to, kept = min_of(count, MOST / 2);
    shared.ranking.survey(shared.entries, count);
    sort_entries(shared, count, kept);
  }
}

TOPKLAB_DEVICE void rank_buckets(const Job& job, const Dealing& settings) {
  Shared& shared = dynamic_shared<Shared>();
  const Cuts cuts(job, settings);
  const Bucket bucket(job, settings, cuts);
  job.fill_empty_slots();
  if (bucket.first_rank >= job.winners) return;
  const u32 winners = min_of(bucket.size, u32(job.winners) - bucket.first_rank);
  const auto write = [&](u32 first, u32 count) {
    for (u32 i = threadIdx.x; i < count; i += THREADS) job.put(bucket.first_rank + first + i, shared.entries[i]);
  };
  if (bucket.size > MOST) {
    for (u32 done = 0; done < winners; done += MOST / 2) {
      sort_below(bucket, done ? shared.entries[MOST / 2 - 1] : 0);
      write(done, min_of(MOST / 2, winners - done));
    }
    return;
  }
  Range range;
  bucket.read(0, bucket.size, [&](u32 position, Entry entry) { range.include(shared.entries[position] = entry); });
  if (settings.sorted || winners < bucket.size) {
    shared.ranking.prepare(range);
    __syncthreads();
    sort_entries(shared, bucket.size, winners);
  }
  write(0, winners);  // unless they were sorted, a thread writes the entries that it read
}

LARGE_K_KERNEL(Dealing)
