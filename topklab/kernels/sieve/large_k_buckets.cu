// LargeK's sample sort: it ranks a row's survivors in two launches. See large_k.cuh.
//
// The survivors are too many for one block, so they are divided into buckets that lie in order and that each fit in a
// block. The borders between the buckets are the splitters. They come from a sample of the survivors: the sample is
// sorted, and every 8th of its entries becomes a splitter. Equal shares of the sample make about equal shares of the
// survivors, whatever the distribution of their values. And since a splitter is an entry, it can fall between two tied
// keys, so ties cannot overfill a bucket either. Here every 2nd is taken:
//
//   sample, sorted    95 [81] 77 [60] 42 13         bucket 0 is 81 and up, bucket 1 is 60 to 80, bucket 2 is the rest
//
// In scatter_to_buckets, each block takes one tile of the survivors, groups it by bucket, and writes it to the same
// stretch of the spare buffer. It notes in a table where each bucket starts in its tile. So it needs to know nothing of
// the other tiles. In rank_buckets, each block collects one bucket's share from every tile, and ranks it on chip.
//
//             survivors        spare                   starts of buckets 0, 1, 2
//   tile 0    42 95 60 88  ->  95 88 | 60    | 42      0, 2, 3
//   tile 1    77 13 81 64  ->  81    | 77 64 | 13      0, 1, 3
//
// A bucket's start in a tile is the number of that tile's entries in better buckets. So the sum of its starts over all
// tiles is its first rank: above, bucket 1 begins at rank 2 + 1 = 3. A bucket that begins after the k-th rank is never
// read.
#include "large_k.cuh"
#include "topklab/rank.cuh"

using Ranker = BlockRanker<Entry, THREADS>;
constexpr u32 MAX_ENTRIES = Ranker::MAX_ENTRIES;
constexpr u32 ITEMS_PER_THREAD = Ranker::ITEMS_PER_THREAD;
constexpr u32 SAMPLES_PER_BUCKET = 8;  // with this many, one bucket in 60,000 is more than 3.2 times the mean size

struct BucketSettings : Settings {
  u32 tiles;        // at most THREADS of them, each of at most MAX_ENTRIES
  u32 bucket_size;  // on average
  u32 max_buckets;  // the last one takes all the rest, and very seldom holds a winner
  u32 sorted;
};

// shared_bytes in sizes.py must be at least the size of this.
struct Shared {
  Ranker ranker;
  Ranker::Scratch scratch;
  union {
    Entry splitters[THREADS];    // scatter_to_buckets: the least entry of each bucket but the last
    u32 spare_offsets[THREADS];  // rank_buckets: for each tile, what turns a position in the bucket into a spare slot
  };
  // In scatter_to_buckets, where each bucket starts in the tile.
  // In rank_buckets, where each tile's share starts in the bucket.
  u32 starts[THREADS];
  u64 warp_totals[WARPS];
  u32 count;
  alignas(16) Entry entries[MAX_ENTRIES];
};

// How a row's survivors are divided into tiles and buckets. Only the device knows their number, so every block of both
// launches works this out for itself.
struct Partition {
  u32 count;  // of the survivors, or after a failed guess of the entries that `gather` put in their place
  u32 samples;
  u32 buckets;
  u32 tile_size;
  Index* starts;  // the table, as [bucket][tile]. It has one bucket more, whose starts are the ends of the tiles.

  TOPKLAB_DEVICE Partition(const Job& job, const BucketSettings& settings)
      : count(job.guess_held() ? job.state.survivors : job.state.gathered),
        samples((count + settings.bucket_size - 1) / settings.bucket_size * SAMPLES_PER_BUCKET),
        buckets(min_of(samples / SAMPLES_PER_BUCKET, settings.max_buckets)),
        tile_size((count + settings.tiles - 1) / settings.tiles),
        starts(settings.table + u64(job.row_number) * (settings.max_buckets + 1) * settings.tiles) {}
};

// A binary search for the last i below `end` at which holds(i) is true. It must be true up to some i and false after
// it. holds(0) is taken to be true, and is never called. `end` is at most THREADS.
template <typename Predicate>
TOPKLAB_DEVICE u32 last_where(u32 end, Predicate holds) {
  u32 last = 0;
#pragma unroll
  for (u32 step = THREADS / 2; step > 0; step /= 2)
    if (last + step < end && holds(last + step)) last += step;
  return last;
}

// Fill shared.splitters. Every block draws the same sample and so finds the same splitters, which is quicker than one
// more launch.
//
// The survivors are divided into as many equal strata as there are samples, and each stratum gives one. So no entry is
// drawn twice, which ranking would not allow. Where in its stratum a sample lies is scrambled, because the survivors
// lie in the order in which warps found them, and a fixed stride could fall in step with that.
TOPKLAB_DEVICE void choose_splitters(Shared& shared, const Entry* survivors, const Partition& partition) {
  constexpr int FRACTION_BITS = 10;         // a stratum's length is a fixed-point number
  constexpr u32 GOLDEN_RATIO = 0x9e3779b9;  // as a 32-bit fraction; its multiples spread evenly over 0 to 1
  const u32 samples = partition.samples;
  const u32 stratum_length = (partition.count << FRACTION_BITS) / samples;
  EntryRange range;
#pragma unroll 4
  for (u32 i = threadIdx.x; i < samples; i += THREADS) {
    const u32 stratum_start = (i * stratum_length) >> FRACTION_BITS;
    const u32 within_stratum = __umulhi(i * GOLDEN_RATIO, stratum_length >> FRACTION_BITS);
    const Entry entry = survivors[stratum_start + within_stratum];
    shared.entries[i] = entry;
    range.include(entry);
  }
  shared.ranker.prepare(range);
  __syncthreads();

  // The last bucket takes whatever lies below the others, and so needs no splitter.
  const u32 ranks_needed = (partition.buckets - 1) * SAMPLES_PER_BUCKET;
  shared.ranker.rank(shared.entries, samples, 0, ranks_needed, shared.scratch, [&](u32 rank, Entry entry) {
    if ((rank + 1) % SAMPLES_PER_BUCKET == 0) shared.splitters[rank / SAMPLES_PER_BUCKET] = entry;
  });
}

// The block's tile is number job.part.
TOPKLAB_DEVICE void scatter_to_buckets(const Job& job, const BucketSettings& settings) {
  Shared& shared = dynamic_shared<Shared>();
  const Partition partition(job, settings);
  TOPKLAB_PHASE("scatter");
  const u32 tile_start = min_of(job.part * partition.tile_size, partition.count);
  const u32 tile_size = min_of(partition.tile_size, partition.count - tile_start);
  Entry entries[ITEMS_PER_THREAD];
  load_entries<THREADS>(EntrySegment<Entry>{job.buffer(SURVIVORS) + tile_start, tile_size}, threadIdx.x, entries);
  shared.starts[threadIdx.x] = 0;
  if (partition.buckets > 1) choose_splitters(shared, job.buffer(SURVIVORS), partition);
  __syncthreads();

  // Find each entry's bucket, and count the buckets' sizes in `starts`.
  u32 buckets[ITEMS_PER_THREAD];
  u32 slots_in_bucket[ITEMS_PER_THREAD];
#pragma unroll
  for (int j = 0; j < ITEMS_PER_THREAD; ++j) {
    if (entries[j] == 0) break;
    buckets[j] = last_where(partition.buckets, [&](u32 bucket) { return entries[j] < shared.splitters[bucket - 1]; });
    slots_in_bucket[j] = atomicAdd(&shared.starts[buckets[j]], 1);
  }
  __syncthreads();

  // Turn the sizes into starts. Thread b does so for bucket b.
  const u32 start = block_exclusive_scan<THREADS>(u64(shared.starts[threadIdx.x]), shared.warp_totals).before;
  shared.starts[threadIdx.x] = start;
  if (threadIdx.x <= settings.max_buckets) partition.starts[threadIdx.x * settings.tiles + job.part] = start;
  __syncthreads();

  // Scatter in shared memory, so that the stores to global memory are coalesced.
#pragma unroll
  for (int j = 0; j < ITEMS_PER_THREAD; ++j)
    if (entries[j] != 0) shared.entries[shared.starts[buckets[j]] + slots_in_bucket[j]] = entries[j];
  __syncthreads();
  for (u32 i = threadIdx.x; i < tile_size; i += THREADS) job.buffer(SPARE)[tile_start + i] = shared.entries[i];
}

// The block's bucket, number job.part. Its positions run through its shares of the tiles, one after another.
struct Bucket {
  const Entry* spare;
  u32 tiles;
  u32 first_rank;
  u32 size;

  // All threads must construct it together: it holds two barriers. Thread t looks up the share of tile t.
  TOPKLAB_DEVICE Bucket(const Job& job, const BucketSettings& settings, const Partition& partition)
      : spare(job.buffer(SPARE)), tiles(settings.tiles) {
    Shared& shared = dynamic_shared<Shared>();
    const Index* const start_in_table = partition.starts + job.part * tiles + threadIdx.x;
    const u32 start = threadIdx.x < tiles ? start_in_table[0] : 0;
    const u32 end = threadIdx.x < tiles ? start_in_table[tiles] : 0;  // where the next bucket starts

    // One scan makes two sums: of the shares' starts in the upper half of a word, and of their sizes in the lower.
    const auto [before, total] = block_exclusive_scan<THREADS>((u64(start) << 32) | (end - start), shared.warp_totals);
    first_rank = total >> 32;
    size = u32(total);
    const u32 first_position = u32(before);
    shared.starts[threadIdx.x] = first_position;
    shared.spare_offsets[threadIdx.x] = threadIdx.x * partition.tile_size + start - first_position;
    __syncthreads();
  }

  // Call body(position, entry) for the positions from `from` to before `to`. They must be at most MAX_ENTRIES.
  template <typename Body>
  TOPKLAB_DEVICE void for_each_entry(u32 from, u32 to, Body body) const {
    const Shared& shared = dynamic_shared<Shared>();
    Entry entries[ITEMS_PER_THREAD] = {};
#pragma unroll
    for (int j = 0; j < ITEMS_PER_THREAD; ++j) {
      const u32 position = from + j * THREADS + threadIdx.x;
      if (position >= to) break;
      const u32 tile = last_where(tiles, [&](u32 tile) { return shared.starts[tile] <= position; });
      entries[j] = spare[shared.spare_offsets[tile] + position];
    }
#pragma unroll
    for (int j = 0; j < ITEMS_PER_THREAD; ++j)
      if (entries[j] != 0) body(from + j * THREADS + threadIdx.x, entries[j]);
  }
};

// Of the first `count` of shared.entries, leave the `wanted` greatest at the front, in order. The ranker must be
// prepared. It ends with a barrier.
TOPKLAB_DEVICE void sort_entries(Shared& shared, u32 count, u32 wanted) {
  shared.ranker.rank(shared.entries, count, 0, wanted, shared.scratch,
                     [&](u32 rank, Entry entry) { shared.entries[rank] = entry; });
  __syncthreads();
}

// An unlucky sample can make a bucket that does not fit in the block. That is ranked in rounds, each of which reads the
// whole bucket and finds its next ROUND_ENTRIES greatest entries. It is slow, but exact, and very rare.
constexpr u32 ROUND_ENTRIES = MAX_ENTRIES / 2;

// One round: leave the greatest entries below `last_written` at the front of shared.entries, in order. In the first
// round `last_written` is 0, and every entry takes part.
__device__ __noinline__ void sort_next_round(Bucket bucket, Entry last_written) {
  Shared& shared = dynamic_shared<Shared>();
  u32 from = 0;
  u32 kept = 0;
  while (from < bucket.size) {
    const u32 to = min_of(bucket.size, from + MAX_ENTRIES - kept);
    if (threadIdx.x == 0) shared.count = kept;
    __syncthreads();
    bucket.for_each_entry(from, to, [&](u32, Entry entry) {
      if (last_written == 0 || entry < last_written) {
        const u32 slot = atomicAdd(&shared.count, 1);
        shared.entries[slot] = entry;
      }
    });
    __syncthreads();
    const u32 count = shared.count;
    from = to;
    kept = min_of(count, ROUND_ENTRIES);
    shared.ranker.prepare_for(shared.entries, count);
    sort_entries(shared, count, kept);
  }
}

TOPKLAB_DEVICE void rank_buckets(const Job& job, const BucketSettings& settings) {
  Shared& shared = dynamic_shared<Shared>();
  const Partition partition(job, settings);
  TOPKLAB_PHASE("rank");
  const Bucket bucket(job, settings, partition);
  job.fill_empty_slots();
  if (bucket.first_rank >= job.winners) return;
  const u32 winners = min_of(bucket.size, u32(job.winners) - bucket.first_rank);  // in this bucket
  const auto write = [&](u32 first, u32 count) {
    for (u32 i = threadIdx.x; i < count; i += THREADS)
      job.write_to_target(bucket.first_rank + first + i, shared.entries[i]);
  };

  if (bucket.size > MAX_ENTRIES) {
    for (u32 written = 0; written < winners; written += ROUND_ENTRIES) {
      sort_next_round(bucket, written > 0 ? shared.entries[ROUND_ENTRIES - 1] : 0);
      write(written, min_of(ROUND_ENTRIES, winners - written));
    }
    return;
  }

  EntryRange range;
  bucket.for_each_entry(0, bucket.size, [&](u32 position, Entry entry) {
    shared.entries[position] = entry;
    range.include(entry);
  });
  // If no order is asked for, only the bucket that holds the k-th entry needs ranking. The others need no barrier
  // either, because each thread writes out the very entries that it stored.
  if (settings.sorted || winners < bucket.size) {
    shared.ranker.prepare(range);
    __syncthreads();
    sort_entries(shared, bucket.size, winners);
  }
  TOPKLAB_PHASE("write");
  write(0, winners);
}

LARGE_K_KERNEL(BucketSettings)
