// Streaming a segment past a bound at about one compare per element.
//
// Few vectors hold a survivor, but nearly every warp-wide load does. So such vectors wait in a queue until there is
// one for each lane, and only then are turned into entries and tested exactly.
#pragma once
#include "topklab/segment.cuh"
#include "topklab/warp.cuh"

namespace topklab {

// One warp's share of a pass over a segment of at most 2^30 elements. The warps take its 512-byte loads in turn, so
// that they share the survivors even where these lie together. A tile is the loads that a warp has in flight.
//
// The queue has room for QUEUED_LOADS of them. With less than a tile, the next tile may start later, but less shared
// memory is taken from the L1 cache, where loads in flight need their lines.
template <typename Segment, int QUEUED_LOADS = 4>
class Filter {
  using Bits = typename Segment::Bits;
  using Entry = typename Segment::Entry;
  using Cut = typename Segment::Cut;
  static constexpr int WIDTH = sizeof(Bits) == 1 ? 8 : 16 / sizeof(Bits);
  static constexpr int IN_FLIGHT = 4;  // 64 KiB per SM; 2, 6 and 8 were slower on an H100
  // Between the elements of a vector. Strided ones are loaded singly, and neighbouring lanes may then share a sector.
  static constexpr u32 SPACING = Segment::STRIDED ? WARP_THREADS : 1;
  using Loaded = Vector<Bits, WIDTH>;

 public:
  struct Queue {  // in shared memory
    Loaded vectors[WARP_THREADS + QUEUED_LOADS * WARP_THREADS];
    u32 positions[WARP_THREADS + QUEUED_LOADS * WARP_THREADS];
  };

  // For warp number `warp` of the `warps` that share the segment. Starts the first loads.
  TOPKLAB_DEVICE Filter(const Segment& segment, Queue& queue, u32 warp, u32 warps)
      : segment(segment), queue(queue), step(warps * WARP_THREADS * WIDTH) {
    const u32 length = segment.length;
    const u32 head = Segment::STRIDED ? 0 : min_of(u32(-u64(segment.data) % Loaded::BYTES / sizeof(Bits)), length);
    end = Segment::STRIDED ? length : length - (length - head) % WIDTH, tile = head + warp * WARP_THREADS * WIDTH;
    load_tile();
    // The last warp also takes the few elements before and after the aligned vectors.
    edge_position = warp != warps - 1 ? length : lane_id() < head ? lane_id() : end + lane_id() - head;
    edge = edge_position < length ? load_global(segment.address(edge_position)) : 0;
  }

  // Call keep(entry) for every entry that reaches the bound, from whichever lane finds it.
  template <typename Keep>
  TOPKLAB_DEVICE void run(Entry bound, Keep keep) {
    const auto offer = [&](Bits bits, u32 position) {
      const Entry entry = segment.entry(segment.key(bits), position);
      if (entry >= bound && (!Segment::STRIDED || position < end)) keep(entry);
    };
    if (edge_position < segment.length) offer(edge, edge_position);
    const Cut with_ties = segment.cut_with_ties(bound), without_ties = segment.cut_without_ties(bound);
    const u32 ties_end = segment.ties_end(bound);
    for (u32 queued = 0; tile < end;) {
#pragma unroll
      for (int j = 0; j < IN_FLIGHT; ++j) {
        if (j && j % QUEUED_LOADS == 0)
          while (queued >= WARP_THREADS) queued = drain(with_ties, queued, offer);
        queued = enqueue(j, tile + j * step < ties_end ? with_ties : without_ties, queued);
      }
      tile += IN_FLIGHT * step;
      load_tile();
      for (const u32 least = tile < end ? WARP_THREADS : 1; queued >= least;) queued = drain(with_ties, queued, offer);
    }
  }

 private:
  const Segment& segment;
  Queue& queue;
  const u32 step;  // between the warp's loads
  u32 tile, end;   // positions: of the tile in flight, and past the last aligned vector
  Loaded loaded[IN_FLIGHT];
  u32 edge_position;
  Bits edge;

  TOPKLAB_DEVICE u32 position_of(int load) const {
    return tile + lane_id() * (Segment::STRIDED ? 1 : WIDTH) + load * step;
  }
  TOPKLAB_DEVICE bool within(int load) const { return position_of(load) < end; }

  TOPKLAB_DEVICE void load_tile() {
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; ++j) {
      if constexpr (Segment::STRIDED) {  // neighbouring rows share these sectors, so they should stay in the caches
#pragma unroll
        for (u32 i = 0, position = position_of(j); i < WIDTH; ++i, position += SPACING)
          loaded[j].set(i, position < end ? load_global(segment.address(position)) : 0);
      } else if (within(j)) {
        loaded[j] = Loaded::load_streaming(segment.address(position_of(j)));
      }
    }
  }

  TOPKLAB_DEVICE u32 enqueue(int load, Cut cut, u32 queued) {
    const bool hit = cut.any_passes(loaded[load]) & within(load);
    const u32 hits = __ballot_sync(ALL_LANES, hit), slot = queued + __popc(hits & lanemask_lt());
    if (hit) queue.vectors[slot] = loaded[load], queue.positions[slot] = position_of(load);
    return queued + __popc(hits);
  }

  // Offer what passes the cut in the queue's last 32 vectors, and return how many are left.
  template <typename Offer>
  TOPKLAB_DEVICE u32 drain(Cut cut, u32 queued, Offer offer) {
    const u32 left = queued - min_of(queued, u32(WARP_THREADS)), slot = left + lane_id();
    __syncwarp();
    if (slot < queued) {
      const Loaded vector = queue.vectors[slot];
      const u32 position = queue.positions[slot];
      for_each_set_bit(cut.passing(vector), [&](u32 bit) {
        const u32 element = Cut::element_of(bit);
        offer(((const Bits*)&queue.vectors[slot])[element], position + element * SPACING);
      });
    }
    __syncwarp();
    return left;
  }
};

}  // namespace topklab
