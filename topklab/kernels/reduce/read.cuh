// The first half of a routine: each member of a team reads its share of the row into slots of its own.
#pragma once
#include "recorder.cuh"
#include "topklab/vectors.cuh"

namespace topklab {

// A row as `head` elements before the first aligned vector, whole vectors, and `tail` elements after the last.
struct Pieces {
  Address head;
  Address vectors;
  Address tail;

  TOPKLAB_DEVICE Pieces(const Bits* input, Address length) {
    // The negated address, modulo the size of a vector, is the distance to the next aligned one.
    head = CHECKED ? min_of<Address>(-u64(input) / sizeof(Bits) % ALONG_AXIS, length) : 0;
    vectors = (length - head) / ALONG_AXIS;
    tail = CHECKED ? (length - head) % ALONG_AXIS : 0;
  }
};

// Every component of a vector has its own accumulator. LOADS loads are in flight before the first is used.
TOPKLAB_DEVICE void read_vectors(Accumulator (&accumulators)[WIDTH], const Bits* input, Address stride,
                                 const Pieces& pieces, const Member& member, int depth) {
  using Loaded = Vector<Bits, WIDTH>;
  const Address pitch = ALONG_AXIS > 1 ? ALONG_AXIS : stride;
  const auto offset = [&](int component) { return pieces.head + component % ALONG_AXIS; };
#pragma unroll
  for (int c = 0; c < WIDTH; ++c) accumulators[c].start(Address(member.number) * ALONG_AXIS, depth);
#pragma unroll 1
  for (Address first = member.number; first < pieces.vectors; first += LOADS * member.count) {
    Loaded loaded[LOADS];
#pragma unroll
    for (int j = 0; j < LOADS; ++j) {
      // Past the end of the row it reads vector `first` again. A branch here would keep the loads from overlapping.
      const Address vector = first + j * member.count;
      loaded[j] = Loaded::load(input + pieces.head + (!CHECKED || vector < pieces.vectors ? vector : first) * pitch);
    }
#pragma unroll
    for (int j = 0; j < LOADS; ++j) {
      const Address vector = first + j * member.count;
      // Top-k must skip a vector that was read again, or an element would take two slots. A maximum need not.
      if (CHECKED && !EXTREME && vector >= pieces.vectors) continue;
#pragma unroll
      for (int c = 0; c < WIDTH; ++c) accumulators[c].add(loaded[j][c], vector * ALONG_AXIS, offset(c), depth);
    }
  }
#pragma unroll
  for (int c = 0; c < WIDTH; ++c) accumulators[c].finish(member.number < pieces.vectors, offset(c));
}

// Merge the components of parallel vectors into the first, and give it the thread's share of the head and the tail.
TOPKLAB_DEVICE void fold_components(Accumulator (&accumulators)[WIDTH], const Bits* input, const Pieces& pieces,
                                    const Member& member, int depth) {
#pragma unroll
  for (int c = 1; c < WIDTH; ++c) accumulators[0].slots.merge([&](int i) { return accumulators[c].slots[i]; }, depth);
#pragma unroll 1
  for (Address edge = member.number; edge < pieces.head + pieces.tail; edge += member.count) {
    const Address position = edge < pieces.head ? edge : edge + pieces.vectors * ALONG_AXIS;
    accumulators[0].slots.insert(Ranking::entry_of(input[position], position), depth);
  }
}

// Leave the best of the thread's share of each output in accumulators[0..OUTPUTS).
TOPKLAB_DEVICE void read_share(Accumulator (&accumulators)[WIDTH], const Row<Bits>& row, const Layout& layout,
                               const Member& member, Recorder& recorder) {
  const int depth = depth_for(layout.k);
  const Pieces pieces(row.input, member.has_row ? row.length : 0);
  read_vectors(accumulators, row.input, layout.axis_stride, pieces, member, depth);
#pragma unroll
  for (int c = 0; c < ALONG_AXIS; ++c) recorder.record(accumulators + c);
  if constexpr (ALONG_AXIS > 1) {
    fold_components(accumulators, row.input, pieces, member, depth);
    recorder.record(accumulators);
  }
}

// The second launch's counterpart of read_share. Its members share the parts' candidates instead of the row.
TOPKLAB_DEVICE void read_parts(Accumulator& accumulator, const Teams& teams, const Layout& layout, const Member& member,
                               Recorder& recorder) {
  const int depth = depth_for(layout.k);
  accumulator.slots.clear(depth);
  for (u32 part = member.number; member.has_row && part < teams.splits; part += member.count)
    accumulator.slots.merge([&](int i) { return teams.parts[(i64(part) * depth + i) * layout.rows + member.row]; },
                            depth);
  recorder.record(&accumulator);
}

}  // namespace topklab
