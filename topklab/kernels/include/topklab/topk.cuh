// Top-k by one warp or one block, inside a kernel of your own. The result is the first k of a stable sort.
//
//   Order              names the dtype and the direction, as in Order<float32, true> for the largest floats.
//   load(i)            gives element i, in any type of the dtype's size. It is called once for each i < n.
//   emit(rank, index)  is called once for each of the min(k, n) winners. The best has rank 0.
//
// Any thread of the warp or block may make either call. n must be below 2^31, and blocks must be one-dimensional.
#pragma once
#include "topklab/keys.cuh"
#include "topklab/rank.cuh"

namespace topklab {

// Makes entries from elements of the caller's own type.
template <typename Order>
struct ElementCodec
    : EntryCodec<Conditional<sizeof(typename Order::Bits) == 8, u128, u64>, BITS<typename Order::Bits>> {
  template <typename Element>
  TOPKLAB_DEVICE auto entry(Element element, u32 index) const {
    return this->pack(Order::key(bit_cast<typename Order::Bits>(element)), index);
  }
};

// All 32 lanes must call it together, with the same n and the same k <= MAX_K. It needs no shared memory.
//
// The lower 16 lanes hold the best entries so far. In each turn the upper 16 lanes load new ones, and a sort over the
// whole warp moves the best of both into the lower lanes. A turn with nothing above the k-th best skips the sort.
template <typename Order, int MAX_K, typename Load, typename Emit>
TOPKLAB_DEVICE void warp_topk(u32 n, u32 k, Load load, Emit emit) {
  static_assert(0 < MAX_K && MAX_K <= 256 && (MAX_K & (MAX_K - 1)) == 0, "MAX_K must be a power of two, up to 256");
  constexpr int HALF_WARP = WARP_THREADS / 2;
  constexpr int ITEMS_PER_THREAD = max_of(MAX_K / HALF_WARP, 2);
  using Entry = typename ElementCodec<Order>::Entry;
  if (k == 0) return;

  const ElementCodec<Order> codec;
  Entry items[ITEMS_PER_THREAD] = {};
  Entry kth_best = 0;
  for (u32 start = 0; start < n; start += HALF_WARP * ITEMS_PER_THREAD) {
    bool improves = false;
    if (lane_id() >= HALF_WARP) {
#pragma unroll
      for (int i = 0; i < ITEMS_PER_THREAD; ++i) {
        const u32 index = start + i * HALF_WARP + lane_id() - HALF_WARP;
        items[i] = index < n ? codec.entry(load(index), index) : 0;
        improves |= items[i] > kth_best;
      }
    }
    if (!__ballot_sync(ALL_LANES, improves)) continue;
    team_sort<WARP_THREADS>(items);
    kth_best = item_at<WARP_THREADS>(items, k - 1);
  }
#pragma unroll
  for (int i = 0; i < ITEMS_PER_THREAD; ++i) {
    const u32 rank = lane_id() * ITEMS_PER_THREAD + i;
    if (rank < min_of(k, n)) emit(rank, u32(codec.index(items[i])));
  }
}

// Declare one in shared memory: it takes about 180 bytes for each thread. THREADS is the size of the block.
//
// It collects the entries that beat the k-th best so far in a buffer of 2 * MAX_K slots, and reads MAX_K elements in a
// turn. Whenever the buffer is more than half full, all but its k best are dropped, so that the next turn surely fits.
template <typename Order, int THREADS>
class BlockTopK {
  static_assert(WARP_THREADS <= THREADS && THREADS <= 1024 && (THREADS & (THREADS - 1)) == 0,
                "THREADS must be a power of two, from 32 to 1024");
  using Entry = typename ElementCodec<Order>::Entry;
  using Ranker = BlockRanker<Entry, THREADS>;

 public:
  static constexpr u32 MAX_K = Ranker::MAX_ENTRIES / 2;  // 4 * THREADS, or half that for a 64-bit dtype
  static constexpr u32 MOST_K = MAX_K;                   // another name for it, which users' kernels may have

  // All threads must call it together, with the same n and the same k <= MAX_K. It ends with a barrier, so it may be
  // called again at once.
  template <typename Load, typename Emit>
  TOPKLAB_DEVICE void select(u32 n, u32 k, Load load, Emit emit) {
    const ElementCodec<Order> codec;
    if (threadIdx.x == 0) size = 0;
    __syncthreads();
    if (k == 0 || n == 0) return;

    Entry kth_best = 0;
    u32 count = 0;  // a copy of `size` that all threads agree on
    for (u32 start = 0; start < n; start += MAX_K) {
      if (count > MAX_K) kth_best = keep_best(count, k);
      for (u32 index = start + threadIdx.x; index < min_of(start + MAX_K, n); index += THREADS) {
        const Entry entry = codec.entry(load(index), index);
        if (entry > kth_best) {
          const u32 slot = atomicAdd(&size, 1u);
          entries[slot] = entry;
        }
      }
      __syncthreads();
      count = size;
      __syncthreads();  // no thread may add to `size` again until all have read it
    }
    ranker.prepare_and_rank(entries, count, 0, min_of(k, count), scratch,
                            [&](u32 rank, Entry entry) { emit(rank, u32(codec.index(entry))); });
    __syncthreads();
  }

 private:
  Entry entries[Ranker::MAX_ENTRIES];
  typename Ranker::Scratch scratch;
  Ranker ranker;
  u32 size;  // of `entries`

  // Drop all but the k greatest entries, and return the least of those.
  TOPKLAB_DEVICE Entry keep_best(u32 count, u32 k) {
    ranker.prepare_and_rank(entries, count, k - 1, k, scratch, [&](u32 rank, Entry entry) { entries[rank] = entry; });
    if (threadIdx.x == 0) size = k;
    __syncthreads();
    return entries[k - 1];
  }
};

}  // namespace topklab
