// Long rows: a block or a cluster guesses a bound, filters the row in one read, and ranks the survivors.
//
// A guess that is too low fills the buffer: it is cut down to the k best, the bound rises, and the read goes on.
// A guess that is too high leaves fewer than k: the row is read once more, without one. So two reads are the most.
//
// A very long row is cut into parts that each leave k candidates; a second launch, with MERGES, chooses among those.
#include "common.cuh"
#include "topklab/bound.cuh"
#include "topklab/filter.cuh"

constexpr int THREADS = PLAN_THREADS;
constexpr bool CLUSTERED = PLAN_CLUSTERED, MERGES = PLAN_MERGES;
using Segment = If<MERGES, Candidates<Entry>, RowElements>;
using Buffer = Ranking<Entry, THREADS, PLAN_EACH>;

struct Settings {
  Entry* candidates;  // k per row and part
  TraceRecord* trace;
  u32 parts, cluster, index_bits;
  u32 sample_every;  // 0: no guess
  u32 sample_rank, prefetch_lines, sorted;
};

struct Shared {  // plan.py's shared_bytes is an upper bound on its size
  Buffer buffer;
  Queue<Segment> queues[THREADS / WARP];
  Entry guess, raised_bound;
  u32 reserved, filled;
};

// A barrier over the blocks that share the row.
TOPKLAB_DEVICE void sync_row() {
  if constexpr (CLUSTERED) cluster_arrive(), cluster_wait();
  else __syncthreads();
}

// Cut a full buffer down to its k best. Rare, so kept out of line, where it takes no registers from the filter.
__device__ __noinline__ void make_room(u32 k) {
  Shared& shared = dynamic_shared<Shared>();
  shared.buffer.keep_greatest(shared.filled, k, false);
  if (threadIdx.x == 0) shared.reserved = k, shared.raised_bound = shared.buffer.entries[k - 1];
}

TOPKLAB_DEVICE Segment segment_of(const Row<Bits>& row, const Layout& layout, const Settings& settings, u32 number,
                                  u32 part) {
#if PLAN_MERGES
  const u32 length = settings.parts * layout.k;
  return {settings.candidates + u64(number) * length, length};
#else
  return elements_of(row, layout, Part(row.length, part, settings.parts), Codec(settings.index_bits));
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    long_rows(const Tensors tensors, const Layout layout, const Settings settings) {
  Shared& shared = dynamic_shared<Shared>();
  // The first block of a cluster owns the buffer, and the others append to it.
  Shared& owner = CLUSTERED ? *in_block(&shared, 0) : shared;
  const u32 blocks = CLUSTERED ? settings.cluster : 1, block = blockIdx.x % blocks, job = blockIdx.x / blocks;
  const bool leaves_candidates = !MERGES && settings.parts > 1;
  const u32 number = leaves_candidates ? job / settings.parts : job, k = layout.k;
  const Codec codec(settings.index_bits);
  await_previous_kernel();
  if (PLAN_ADMIT == 1) admit_next_kernel();
  const Row<Bits> row(tensors, layout, number);
  const Segment segment = segment_of(row, layout, settings, number, job - number * settings.parts);
  const Survivors<Entry, u32> survivors{owner.buffer.entries, &owner.reserved, &owner.filled, Buffer::CAPACITY};
  Filter<Segment, PLAN_IN_FLIGHT> filter(segment, shared.queues, block, blocks, THREADS);

  // Every block of a cluster takes the same sample, which is quicker than telling each other.
  Entry bound = NO_BOUND;
  if (settings.sample_every) {
    const Entry best =
        best_of_sample<THREADS>(segment, settings.sample_every, [&] { filter.prefetch(settings.prefetch_lines); });
    bound = bound_from_sample(shared.buffer, best, settings.sample_rank, shared.guess);
  }

  u32 count;
  for (bool first_round = true, new_read = true;; first_round = false) {
    if (new_read && block == 0 && warp_id() == 0) {
      if (threadIdx.x == 0) shared.reserved = 0;
      filter.offer_edges(bound, survivors);
    }
    sync_row();
    if (!new_read) bound = owner.raised_bound;
    filter.run(bound, survivors);
    sync_row();
    count = broadcast<WARP>(owner.reserved, 0);
    if (TRACED && !MERGES && first_round && block == 0 && threadIdx.x == 0)
      settings.trace[job].set_bound(bound, codec), settings.trace[job].survivors = count;

    new_read = count < k && bound != NO_BOUND;
    if (!new_read && count <= Buffer::CAPACITY) break;
    sync_row();
    if (new_read) {
      bound = NO_BOUND, filter.rewind();
    } else if (block == 0) {
      make_room(k);
    }
  }

  if (PLAN_ADMIT == 2) admit_next_kernel();
  if constexpr (CLUSTERED) cluster_arrive();  // the owner must stay until all have read `reserved`
  if (block == 0) shared.buffer.keep_greatest(count, k, settings.sorted);
  if constexpr (CLUSTERED) cluster_wait();
  if (block != 0) return;
#pragma unroll 1
  for (u32 rank = threadIdx.x; rank < k; rank += THREADS) {
    const Entry entry = rank < count ? shared.buffer.entries[rank] : 0;
    if (leaves_candidates) settings.candidates[u64(job) * k + rank] = entry;
    else write_entry(tensors, layout, row, codec, rank, entry);
  }
}
