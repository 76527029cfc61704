// Top-k by one warp or one block, inside a kernel of your own. The result is the first k of a stable sort.
//
// `Order` names the dtype and the direction, as in Order<float32, true> for the largest floats. `load(i)` gives element
// i, in any type of the dtype's size, and is called once for each i < n. `emit(rank, index)` is called once for each of
// the min(k, n) winners. Any thread of the warp or block may make either call. n is below 2^31; blocks are 1-D.
#pragma once
#include "topklab/keys.cuh"
#include "topklab/rank.cuh"

namespace topklab {

template <typename Order>
struct EntryMaker : EntryCodec<Conditional<sizeof(typename Order::Bits) == 8, u128, u64>, BITS<typename Order::Bits>> {
  template <typename Element>
  TOPKLAB_DEVICE auto of(Element element, u32 index) const {
    return this->pack(Order::key(bit_cast<typename Order::Bits>(element)), index);
  }
};

// All 32 lanes call it together, with the same n and k <= MOST_K. It needs no shared memory.
//
// The lower half of the warp keeps the best so far, the upper half loads, and a sort joins them.
template <typename Order, int MOST_K, typename Load, typename Emit>
TOPKLAB_DEVICE void warp_topk(u32 n, u32 k, Load load, Emit emit) {
  static_assert(0 < MOST_K && MOST_K <= 256 && (MOST_K & (MOST_K - 1)) == 0, "MOST_K is a power of two, up to 256");
  constexpr int HALF = WARP_THREADS / 2, EACH = MOST_K > 2 * HALF ? MOST_K / HALF : 2;
  using Entry = typename EntryMaker<Order>::Entry;
  if (k == 0) return;
  const EntryMaker<Order> maker;
  Entry items[EACH] = {}, kth = 0;
  for (u32 start = 0; start < n; start += HALF * EACH) {
    bool improves = false;
    if (lane_id() >= HALF) {
#pragma unroll
      for (int i = 0; i < EACH; ++i) {
        const u32 index = start + i * HALF + lane_id() - HALF;
        items[i] = index < n ? maker.of(load(index), index) : 0;
        improves |= items[i] > kth;
      }
    }
    if (!__ballot_sync(ALL_LANES, improves)) continue;
    team_sort<WARP_THREADS>(items);
    kth = item_at<WARP_THREADS>(items, k - 1);
  }
#pragma unroll
  for (int i = 0; i < EACH; ++i)
    if (const u32 rank = lane_id() * EACH + i; rank < min_of(k, n)) emit(rank, u32(maker.index(items[i])));
}

// Declare one in shared memory: it takes about 180 bytes for each thread. THREADS is the size of the block.
template <typename Order, int THREADS>
class BlockTopK {
  static_assert(WARP_THREADS <= THREADS && THREADS <= 1024 && (THREADS & (THREADS - 1)) == 0,
                "THREADS is a power of two");
  using Entry = typename EntryMaker<Order>::Entry;
  using Ranker = Ranking<Entry, THREADS>;

 public:
  static constexpr u32 MOST_K = Ranker::MOST / 2;  // 4 * THREADS, or half that for a 64-bit dtype

  // All threads call it together, with the same n and k <= MOST_K. It ends with a barrier, and may be called again.
  template <typename Load, typename Emit>
  TOPKLAB_DEVICE void select(u32 n, u32 k, Load load, Emit emit) {
    const EntryMaker<Order> maker;
    if (threadIdx.x == 0) size = 0;
    __syncthreads();
    if (k == 0 || n == 0) return;
    Entry kth = 0;
    u32 count = 0;
    for (u32 start = 0; start < n; start += MOST_K) {
      if (count > MOST_K) kth = keep_best(count, k);  // so that there is room for all of this step
      for (u32 index = start + threadIdx.x; index < min_of(start + MOST_K, n); index += THREADS)
        if (const Entry entry = maker.of(load(index), index); entry > kth) entries[atomicAdd(&size, 1u)] = entry;
      __syncthreads();
      count = size;
      __syncthreads();
    }
    ranker.survey_and_rank(entries, count, 0, min_of(k, count), scratch,
                           [&](u32 rank, Entry entry) { emit(rank, u32(maker.index(entry))); });
    __syncthreads();
  }

 private:
  Entry entries[Ranker::MOST];
  typename Ranker::Scratch scratch;
  Ranker ranker;
  u32 size;

  // Drop all but the k greatest entries, and return the least of those.
  TOPKLAB_DEVICE Entry keep_best(u32 count, u32 k) {
    ranker.survey_and_rank(entries, count, k - 1, k, scratch, [&](u32 rank, Entry entry) { entries[rank] = entry; });
    if (threadIdx.x == 0) size = k;
    __syncthreads();
    return entries[k - 1];
  }
};

}  // namespace topklab
