// LargeK's read of the row: a sample gives the bound and the splitters, and the survivors are grouped by bucket. See
// large_k.cuh and large_k_buckets.cuh.
//
// Every block ranks the same sample, and so finds the same bound and splitters. That is quicker than one more launch,
// in which a single block would do it while the GPU waits.
#include "large_k_buckets.cuh"
#include "topklab/filter.cuh"

struct FilterSettings : BucketSettings {
  u32 sample_every;  // 0 if the plan makes no guess
  u32 sample_rank;   // the bound is the sample_rank-th best of the groups' bests
  u32 log2_run;      // of the neighbours that are sampled together
  u32 groups;        // that the samples are dealt to; at most MAX_ENTRIES
  u32 spacing;       // of the splitters among the groups' bests
  u32 presampled;    // whether `sample` has left the groups' bests in global memory
  u32 staged;        // survivors that a block holds in shared memory; the others wait in global memory
};

// The sample of a row. The row is divided into strata of `sample_every` runs, and a hash picks one run of each. Sample
// number i goes to group i % groups, so that the neighbouring winners of a sorted row do not hide each other.
//
// The runs are shorter than those of Sample in topklab/bound.cuh. On smooth data the samples of a run are alike, so a
// whole stratum falls into one bucket, and long runs would make buckets that do not fit in a block.
class GroupSample {
  static constexpr int IN_FLIGHT = 4;
  const Job& job;
  const FilterSettings& settings;
  u32 samples = 0;

  // sampled_positions in large_k_sampling.py is the twin of this.
  TOPKLAB_DEVICE Index position_of(u32 sample) const {
    constexpr u32 SEED_STEP = 1000003;        // so that rows with one pattern do not all fail together
    constexpr u32 GOLDEN_RATIO = 0x9e3779b9;  // As fractions of 2^32, its multiples by squares follow no period.
    const u32 stratum = sample >> settings.log2_run;
    const u32 seeded = stratum + (job.row_number + 1) * SEED_STEP;
    const u32 run = __umulhi(seeded * seeded * GOLDEN_RATIO, settings.sample_every);
    const u32 within_run = sample - (stratum << settings.log2_run);
    return ((Index(stratum) * settings.sample_every + run) << settings.log2_run) + within_run;
  }

 public:
  // A last stratum that is incomplete is left out.
  TOPKLAB_DEVICE GroupSample(const Job& job, const FilterSettings& settings) : job(job), settings(settings) {
    if (settings.sample_every == 0) return;
    const u32 strata = (job.row.length >> settings.log2_run) / settings.sample_every;
    samples = strata << settings.log2_run;
  }

  // The groups that have a sample. They are the first ones.
  TOPKLAB_DEVICE u32 groups() const { return min_of(samples, settings.groups); }

  // The best of a group's samples, or of one share of them. A share that has none gives 0.
  TOPKLAB_DEVICE Entry best_of(u32 group, u32 share = 0, u32 shares = 1) const {
    const u32 step = shares * settings.groups;
    Entry best = 0;
    for (u32 first = group + share * settings.groups; first < samples; first += IN_FLIGHT * step) {
      // There are two loops so that all loads are in flight before the first is used. A sample past the end is replaced
      // by an earlier one, which does not change the best.
      Index positions[IN_FLIGHT];
      Bits loaded[IN_FLIGHT];
#pragma unroll
      for (int j = 0; j < IN_FLIGHT; ++j) {
        const u32 sample = first + j * step;
        positions[j] = position_of(sample < samples ? sample : first);
        loaded[j] = load_global(job.row.address(positions[j]));
      }
#pragma unroll
      for (int j = 0; j < IN_FLIGHT; ++j) best = max_of(best, job.row.entry(job.row.key(loaded[j]), positions[j]));
    }
    return best;
  }

  TOPKLAB_DEVICE Entry& stored_best(u32 group) const {
    return settings.bests[u64(job.row_number) * settings.groups + group];
  }
};

// A large sample is read only once, by a launch of its own. A block takes 32 groups, and its warps share their samples.
//
// The blocks are large so that they spread over the SMs. They start while the kernel before still runs, and small ones
// would all gather on the first few SMs that it leaves.
TOPKLAB_DEVICE void sample(const Job& job, const FilterSettings& settings) {
  __shared__ Entry bests[WARPS][WARP_THREADS];
  TOPKLAB_PHASE("sample");
  const GroupSample sample(job, settings);
  const u32 group = job.part * WARP_THREADS + lane_id();
  const u32 warp = threadIdx.x / WARP_THREADS;
  Entry best = group < sample.groups() ? sample.best_of(group, warp, WARPS) : 0;
  bests[warp][lane_id()] = best;
  __syncthreads();
  if (warp > 0 || group >= sample.groups()) return;
#pragma unroll
  for (int other = 1; other < WARPS; ++other) best = max_of(best, bests[other][lane_id()]);
  sample.stored_best(group) = best;
}

using RowFilter = Filter<RowSegment, /*QUEUED_LOADS=*/1>;

// filter_bytes in large_k_sizes.py must be at least the size of this, with its two arrays at their real lengths.
struct Shared {
  Grouper grouper;
  Entry bound;
  u32 survivors;
  u32 largest_share;
  union {
    struct {
      Ranker ranker;
      Ranker::Scratch scratch;
      Entry bests[1];  // one for each group
    } guessing;
    struct {
      RowFilter::Queue queues[WARPS];
      Entry staged[1];  // settings.staged of them
    } filtering;
  };
};

// Put the groups' bests into shared memory, and return the range of the thread's.
TOPKLAB_DEVICE EntryRange load_bests(const GroupSample& sample, bool presampled, Entry* bests) {
  EntryRange range;
  const auto keep = [&](u32 group, Entry best) {
    bests[group] = best;
    range.include(best);
  };
  if (presampled) {
    Entry loaded[ITEMS_PER_THREAD];
    for_each_item(0, sample.groups(), [&](int item, u32 group) { loaded[item] = sample.stored_best(group); });
    for_each_item(0, sample.groups(), [&](int item, u32 group) { keep(group, loaded[item]); });
  } else {
    for (u32 group = threadIdx.x; group < sample.groups(); group += THREADS) keep(group, sample.best_of(group));
  }
  return range;
}

// Rank the groups' bests, for the splitters and the bound. If a short row has too few, it gets no bound.
TOPKLAB_DEVICE void guess(Shared& shared, const FilterSettings& settings, u32 groups, EntryRange range) {
  auto& [ranker, scratch, bests] = shared.guessing;
  ranker.prepare(range);
  __syncthreads();
  ranker.rank(bests, groups, 0, settings.sample_rank, scratch, [&](u32 rank, Entry entry) {
    shared.grouper.offer(rank, entry, settings.spacing, settings.buckets);
    if (rank + 1 == settings.sample_rank) shared.bound = entry;
  });
  __syncthreads();
}

// Group the block's survivors by bucket into its tile, and enter the tile in the table.
TOPKLAB_DEVICE void write_tile(const Job& job, const FilterSettings& settings, const Entry* unstaged) {
  constexpr int HELD_ITEMS = ITEMS_PER_THREAD * 3 / 2;  // held_survivors in large_k_sizes.py knows this number
  TOPKLAB_PHASE("scatter");
  Shared& shared = dynamic_shared<Shared>();
  Entry* const staged = shared.filtering.staged;
  Entry* const tile = job.buffer(SPARE) + job.part * settings.tile_capacity;
  const bool overflowed = shared.survivors > settings.tile_capacity;
  const u32 count = overflowed ? 0 : shared.survivors;

  // If the survivors all fit in registers, they are grouped in place and then copied, so that the stores to global
  // memory are coalesced.
  const bool groups_in_place = count <= min_of(settings.staged, u32(HELD_ITEMS * THREADS));
  const auto survivor_at = [&](u32 slot) {
    // NVRTC 12.6 never finishes compiling a choice between two 128-bit entries here, so this chooses the array instead.
    if constexpr (sizeof(Entry) == 16) return (slot < settings.staged ? staged : unstaged)[slot];
    return slot < settings.staged ? staged[slot] : unstaged[slot];
  };
  const Grouper::Share share =
      shared.grouper.group<HELD_ITEMS>(survivor_at, count, settings.buckets, groups_in_place ? staged : tile);
  const BucketTable table(job, settings, /*second=*/false);
  if (threadIdx.x <= settings.buckets) table.start(threadIdx.x, job.part) = share.start;
  const u32 largest_in_warp = __reduce_max_sync(ALL_LANES, share.size);
  if (lane_id() == 0 && largest_in_warp > 0) atomicMax(&shared.largest_share, largest_in_warp);
  __syncthreads();
  if (groups_in_place)
    for (u32 slot = threadIdx.x; slot < count; slot += THREADS) tile[slot] = staged[slot];

  // An overflow is reported as a share above the limit, which makes the guess fail.
  const u32 above_limit = settings.bucket_limit + 1;
  if (threadIdx.x == 0)
    table.largest_share(job.part) = overflowed ? above_limit : min_of(shared.largest_share, above_limit);
}

// The blocks of a row add up their survivors in its record, which starts as zeros.
TOPKLAB_DEVICE void trace_tile(const Job& job, const FilterSettings& settings, Entry bound, u32 survivors) {
  TraceRecord& record = settings.trace[job.row_number];
  const TraceRecord found = TraceRecord::of(bound, job.row.codec, job.row.length);
  if (job.part == 0) {
    record.key = found.key;
    record.index = found.index;
  }
  if (settings.sample_every != 0) atomicAdd(&record.survivors, u64(survivors));
  else if (job.part == 0) record.survivors = found.survivors;
}

// The block's tile is number job.part. The blocks do not each take a stretch of the row. They take its loads in turn,
// so that they share the survivors evenly wherever these lie.
TOPKLAB_DEVICE void filter(const Job& job, const FilterSettings& settings) {
  constexpr Index MAX_SEGMENT = 1 << 30;  // that a Filter takes
  Shared& shared = dynamic_shared<Shared>();
  const u32 warp = warp_id();
  // A plan that makes no guess reads nothing here. With no survivors, it then looks like one whose guess has failed.
  const auto segment_at = [&](Index first) {
    return job.row.slice(first, settings.sample_every != 0 ? min_of(MAX_SEGMENT, job.row.length - first) : 0);
  };
  const auto filter_of = [&](const RowSegment& segment) {
    return RowFilter(segment, shared.filtering.queues[warp], warp * settings.tiles + job.part, WARPS * settings.tiles);
  };

  TOPKLAB_PHASE("sample");
  shared.grouper.clear();
  if (threadIdx.x == 0) {
    shared.bound = NO_BOUND;
    shared.survivors = 0;
    shared.largest_share = 0;
    if (job.part == 0) settings.tickets[job.row_number] = {};
  }
  const GroupSample sample(job, settings);
  const EntryRange range = load_bests(sample, settings.presampled, shared.guessing.bests);

  // The row's first loads are under way while the sample is ranked.
  TOPKLAB_PHASE("bound");
  const RowSegment first_segment = segment_at(0);
  RowFilter first_filter = filter_of(first_segment);
  guess(shared, settings, sample.groups(), range);

  // Survivors that find no room are still counted, which is how the block knows of an overflow.
  TOPKLAB_PHASE("filter");
  Entry* const staged = shared.filtering.staged;
  Entry* const unstaged = job.buffer(SURVIVORS) + job.part * settings.tile_capacity;
  u32 slot = 0;
  const auto keep = [&](Entry entry) {
    slot = atomicAdd(&shared.survivors, 1);
    if (slot < settings.staged) staged[slot] = entry;
    else if (slot < settings.tile_capacity) unstaged[slot] = entry;
  };
  // After an overflow the row is read again anyway, and a bound that is far too low makes the filter very slow.
  const auto should_stop = [&] { return !TRACED && __any_sync(ALL_LANES, slot >= settings.tile_capacity); };
  first_filter.run(shared.bound, keep, Unobserved{}, should_stop);
  for (Index first = MAX_SEGMENT; first < job.row.length; first += MAX_SEGMENT) {
    const RowSegment segment = segment_at(first);
    filter_of(segment).run(shared.bound, keep, Unobserved{}, should_stop);
  }
  __syncthreads();
  if (TRACED && threadIdx.x == 0) trace_tile(job, settings, shared.bound, shared.survivors);
  write_tile(job, settings, unstaged);
}

LARGE_K_KERNEL(FilterSettings)
