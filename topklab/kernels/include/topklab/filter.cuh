// Streaming a segment past a bound at about one compare per element.
//
// Few vectors hold a survivor, but nearly every warp-wide load does. So such vectors wait in a queue until there is
// one for each lane, and only then are turned into entries and tested exactly.
#pragma once
#include "topklab/segment.cuh"
#include "topklab/vectors.cuh"
#include "topklab/warp.cuh"

namespace topklab {

// Where survivors go: a buffer in shared, cluster or global memory. It takes all of a warp's entries or none.
template <typename Entry, typename Count>
struct Survivors {
  Entry* entries;
  Count* reserved;  // above `capacity` once a warp has been turned away
  Count* filled;    // how many entries it held at that moment
  Count capacity;

  // Append entry_of(i) for every bit i in the lanes' masks.
  template <typename EntryOf>
  TOPKLAB_DEVICE bool append(u32 mask, EntryOf entry_of) const {
    const u32 total = __reduce_add_sync(ALL_LANES, __popc(mask));
    if (total == 0) return true;
    Count base = 0;
    if (lane_id() == 0) base = atomicAdd(reserved, Count(total));
    const u32 before = running_sum<WARP>(__popc(mask)) - __popc(mask);
    base = broadcast<WARP>(base, 0);
    if (base + total > capacity) {
      if (base <= capacity && lane_id() == 0) *filled = base;
      return false;
    }
    Entry* next = entries + base + before;
    for_bits(mask, [&](u32 i) { *next++ = entry_of(i); });
    return true;
  }
};

template <typename Segment>
constexpr int VECTOR_WIDTH = Segment::STRIDED                      ? 1
                             : sizeof(typename Segment::Bits) == 1 ? 8
                                                                   : 16 / sizeof(typename Segment::Bits);

// One warp's waiting vectors, in shared memory.
template <typename Segment>
struct Queue {
  static constexpr u32 CAPACITY = 2 * WARP;
  Vector<typename Segment::Bits, VECTOR_WIDTH<Segment>> vectors[CAPACITY];
  u32 numbers[CAPACITY];
};

// One warp's share of a pass over a segment of under 2^31 elements. It can stop at a full buffer, and go on later
// with a higher bound.
template <typename Segment, int IN_FLIGHT>
class Filter {
  using Bits = typename Segment::Bits;
  using Entry = typename Segment::Entry;
  static constexpr int WIDTH = VECTOR_WIDTH<Segment>;
  using Loaded = Vector<Bits, WIDTH>;

  const Segment& segment;
  Queue<Segment>& queue;
  u32 head, vectors;  // aligned vectors start after `head` elements
  u32 start, step;    // the warp's first vector, and the distance between its loads
  u32 next, queued;

 public:
  // `queues` has one per warp of the block. The block is number `block` of `blocks` that share the segment.
  TOPKLAB_DEVICE Filter(const Segment& segment, Queue<Segment>* queues, u32 block, u32 blocks, u32 threads)
      : segment(segment), queue(queues[warp_id()]), start(block * threads + warp_id() * WARP), step(blocks * threads) {
    head = lesser(u32(-u64(segment.data) % Loaded::BYTES / sizeof(Bits)), u32(segment.length));
    vectors = (u32(segment.length) - head) / WIDTH;
    rewind();
  }

  TOPKLAB_DEVICE void rewind() { next = start, queued = 0; }

  // Ask L2 for the segment's first `lines` 128-byte lines per thread.
  TOPKLAB_DEVICE void prefetch(u32 lines) const {
    if constexpr (Segment::STRIDED) return;
    constexpr u32 PER_LINE = 128 / Loaded::BYTES;
    u32 vector = (start + lane_id()) * PER_LINE;
#pragma unroll 1
    for (; lines && vector < vectors; --lines, vector += step * PER_LINE) prefetch_line(address(vector));
  }

  // The few elements before and after the aligned vectors. One warp must offer them; it cannot try again.
  template <typename Sink>
  TOPKLAB_DEVICE void offer_edges(Entry bound, const Sink& survivors) const {
    const u32 position = lane_id() < head ? lane_id() : lane_id() + vectors * WIDTH;
    const Entry entry =
        position < segment.length ? segment.entry(segment.key(*segment.address(position)), position) : 0;
    survivors.append(entry >= bound, [&](u32) { return entry; });
  }

  template <typename Sink>
  TOPKLAB_DEVICE void run(Entry bound, const Sink& survivors) {
    const auto with_ties = segment.cut_with_ties(bound), without_ties = segment.cut_without_ties(bound);
    const u32 ties_end = segment.ties_end(bound);
    while (next < vectors || queued) {
      Loaded loaded[IN_FLIGHT];
      const Bits* const mine = address(next + lane_id());
#pragma unroll
      for (int j = 0; j < IN_FLIGHT; ++j)
        if (next + lane_id() + j * step < vectors)
          loaded[j] = Loaded::load_once(mine + segment.offset(u64(j) * step * WIDTH));
      while (queued >= (next < vectors ? WARP : 1))
        if (!drain(bound, with_ties, survivors)) return;
      const auto cut = head + next * WIDTH < ties_end ? with_ties : without_ties;
      // What does not fit in the queue is loaded again. The first load always fits.
#pragma unroll
      for (int j = 0; j < IN_FLIGHT; ++j, next += step)
        if (!enqueue(loaded[j], cut)) break;
    }
  }

 private:
  TOPKLAB_DEVICE const Bits* address(u32 vector) const { return segment.address(head + vector * WIDTH); }

  template <typename Cut>
  TOPKLAB_DEVICE bool enqueue(const Loaded& loaded, Cut cut) {
    const u32 number = next + lane_id();
    bool hit = false;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) hit |= segment.may_reach(loaded[i], cut);
    hit &= number < vectors;
    const u32 hits = __ballot_sync(ALL_LANES, hit);
    if (queued + __popc(hits) > Queue<Segment>::CAPACITY) return false;
    if (const u32 slot = queued + __popc(hits & lanes_below()); hit)
      queue.vectors[slot] = loaded, queue.numbers[slot] = number;
    queued += __popc(hits);
    return true;
  }

  // Offer the elements of the last 32 vectors in the queue. They stay there if the buffer has no room.
  template <typename Cut, typename Sink>
  TOPKLAB_DEVICE bool drain(Entry bound, Cut cut, const Sink& survivors) {
    const u32 left = queued - lesser(queued, u32(WARP)), slot = left + lane_id();
    u32 mask = 0, position = 0;
    __syncwarp();
    if (slot < queued) {
      const Loaded vector = queue.vectors[slot];
      position = head + queue.numbers[slot] * WIDTH;
#pragma unroll
      for (int i = 0; i < WIDTH; ++i)
        if (segment.may_reach(vector[i], cut)) mask |= 1u << i;
    }
    const auto entry_of = [&](u32 i) {
      return segment.entry(segment.key(((const Bits*)&queue.vectors[slot])[i]), position + i);
    };
    for_bits(mask, [&](u32 i) { mask ^= u32(entry_of(i) < bound) << i; });
    if (!survivors.append(mask, entry_of)) return false;
    __syncwarp();
    queued = left;
    return true;
  }
};

}  // namespace topklab
