// What a team of threads does for one output: each member reads its share, then the members merge in pairs.
//
// The team's size makes the routine. In `unit` it is one thread and nothing merges; in `plane` it lies within a warp
// and merges by shuffles; in `cube` it spans the block, and its last levels go through shared memory.
#pragma once
#include "instructions.cuh"
#include "topklab/layout.cuh"
#include "topklab/vectors.cuh"

namespace topklab {

using Address = Conditional<ADDRESS_BITS == 32, u32, u64>;

// A vector holds neighbours along the axis (parallel) or one element of neighbouring outputs (perpendicular).
constexpr int ALONG = PERPENDICULAR ? 1 : WIDTH, OUTPUTS = WIDTH / ALONG;

// The launch settings. Neighbouring threads take 2^column_bits neighbouring vectors of outputs, and 2^team_bits
// threads share each. The grid is `tiles` blocks for each of the `splits` parts of the rows.
struct Teams {
  Entry* parts;  // [part][slot][row]: each part's result, where rows are split
  i64* trace;    // [row][member][record][slot][key, position]
  u32 column_bits, team_bits, tiles, splits, records;
};

// A thread's place. A row's vectors are dealt in turn to the members of all its parts.
struct Seat {
  Address row;  // the first of its OUTPUTS
  u32 column, part, member, members;
  bool busy, leads;

  TOPKLAB_DEVICE Seat(const Teams& teams, const Layout& layout) {
    const u32 span_bits = teams.column_bits + teams.team_bits, splits = MERGES_PARTS ? 1 : teams.splits;
    const u32 in_team = threadIdx.x >> teams.column_bits & (1u << teams.team_bits) - 1;
    column = threadIdx.x & (1u << teams.column_bits) - 1;
    part = splits == 1 ? 0 : blockIdx.x / teams.tiles;
    const Address group =
        Address(blockIdx.x - part * teams.tiles) * (blockDim.x >> span_bits) + (threadIdx.x >> span_bits);
    row = ((group << teams.column_bits) + column) * OUTPUTS;
    member = (part << teams.team_bits) + in_team, members = splits << teams.team_bits;
    busy = !CHECKED || row < Address(layout.rows);
    leads = busy && in_team == 0;
  }
};

// Writes a thread's slots to the trace, one record after another.
struct Recorder {
  i64 *next, output_stride;
  int k;

  TOPKLAB_DEVICE Recorder(const Teams& teams, const Seat& seat, int k) : k(k) {
    const i64 member_stride = 2ll * k * teams.records;
    output_stride = seat.members * member_stride;
    next = seat.busy ? teams.trace + seat.row * output_stride + seat.member * member_stride : nullptr;
  }

  TOPKLAB_DEVICE void record(const Accumulator* outputs) {
    if (!TRACED || !next) return;
#pragma unroll
    for (int output = 0; output < OUTPUTS; ++output) {
      i64* to = next + output * output_stride;
#pragma unroll UNROLLING
      for (int i = 0; i < depth_for(k); ++i) {
        if (i >= k) continue;
        const Entry entry = outputs[output].slots[i];
        to[2 * i] = Ranking::key_of(entry) - (1ull << (BITS<Bits> - 1));  // signed, as the host keeps keys
        to[2 * i + 1] = entry ? i64(Ranking::position_of(entry)) : -1;
      }
    }
    next += 2 * k;
  }
};

// A row as `head` elements before the first aligned vector, whole vectors, and `tail` elements after the last.
struct Pieces {
  Address head, vectors, tail;

  TOPKLAB_DEVICE Pieces(const Bits* input, Address length) {
    head = CHECKED ? min_of<Address>(-u64(input) / sizeof(Bits) % ALONG, length) : 0;
    vectors = (length - head) / ALONG;
    tail = CHECKED ? (length - head) % ALONG : 0;
  }
};

// Every component of a vector has its own accumulator. LOADS loads are in flight before the first is used.
TOPKLAB_DEVICE void read_vectors(Accumulator (&held)[WIDTH], const Bits* input, Address stride, const Pieces& pieces,
                                 const Seat& seat, int depth) {
  using Loaded = Vector<Bits, WIDTH>;
  const Address pitch = ALONG > 1 ? ALONG : stride;
  const auto offset = [&](int component) { return pieces.head + component % ALONG; };
#pragma unroll
  for (int c = 0; c < WIDTH; ++c) held[c].start(Address(seat.member) * ALONG, depth);
#pragma unroll 1
  for (Address first = seat.member; first < pieces.vectors; first += LOADS * seat.members) {
    Loaded loaded[LOADS];
#pragma unroll
    for (int j = 0; j < LOADS; ++j) {
      // Past the end it reads the batch's first vector again, so that no branch stands between the loads.
      const Address vector = first + j * seat.members;
      loaded[j] = Loaded::load(input + pieces.head + (!CHECKED || vector < pieces.vectors ? vector : first) * pitch);
    }
#pragma unroll
    for (int j = 0; j < LOADS; ++j) {
      const Address vector = first + j * seat.members;
      // A maximum is none the worse for seeing an element twice.
      if (CHECKED && !EXTREME && vector >= pieces.vectors) continue;
#pragma unroll
      for (int c = 0; c < WIDTH; ++c) held[c].add(loaded[j][c], vector * ALONG, offset(c), depth);
    }
  }
#pragma unroll
  for (int c = 0; c < WIDTH; ++c) held[c].finish(seat.member < pieces.vectors, offset(c));
}

// Merge the components of parallel vectors into the first, and give it the thread's share of the head and the tail.
TOPKLAB_DEVICE void fold_components(Accumulator (&held)[WIDTH], const Bits* input, const Pieces& pieces,
                                    const Seat& seat, int depth) {
#pragma unroll
  for (int c = 1; c < WIDTH; ++c) held[0].slots.merge([&](int i) { return held[c].slots[i]; }, depth);
#pragma unroll 1
  for (Address edge = seat.member; edge < pieces.head + pieces.tail; edge += seat.members) {
    const Address position = edge < pieces.head ? edge : edge + pieces.vectors * ALONG;
    held[0].slots.insert(Ranking::entry_of(input[position], position), depth);
  }
}

// Leaves the best of the thread's share of each output in held[0..OUTPUTS).
TOPKLAB_DEVICE void read_share(Accumulator (&held)[WIDTH], const Row<Bits>& row, const Layout& layout, const Seat& seat,
                               Recorder& recorder) {
  const int depth = depth_for(layout.k);
  const Pieces pieces(row.input, seat.busy ? row.length : 0);
  read_vectors(held, row.input, layout.axis_stride, pieces, seat, depth);
#pragma unroll
  for (int c = 0; c < ALONG; ++c) recorder.record(held + c);
  if constexpr (ALONG > 1) {
    fold_components(held, row.input, pieces, seat, depth);
    recorder.record(held);
  }
}

// The same for the second launch, whose members share the parts' results.
TOPKLAB_DEVICE void read_parts(Accumulator& held, const Teams& teams, const Layout& layout, const Seat& seat,
                               Recorder& recorder) {
  const int depth = depth_for(layout.k);
  held.slots.clear(depth);
  for (u32 part = seat.member; seat.busy && part < teams.splits; part += seat.members)
    held.slots.merge([&](int i) { return teams.parts[(i64(part) * depth + i) * layout.rows + seat.row]; }, depth);
  recorder.record(&held);
}

TOPKLAB_DEVICE void take_by_shuffle(Accumulator* held, u32 distance, int depth) {
#pragma unroll
  for (int output = 0; output < OUTPUTS; ++output) {
    Slots& slots = held[output].slots;
    slots.take_best([&](int i) { return shuffle_xor(slots[i], distance); }, depth);
  }
}

// In each run of 2 * distance threads, the first columns take from those `distance` further on.
TOPKLAB_DEVICE void take_through_shared(Accumulator* held, u32 distance, const Teams& teams, const Seat& seat,
                                        int depth) {
  const u32 run_start = threadIdx.x & -(2 * distance), place = threadIdx.x - run_start - seat.column;
  Entry* mail =
      &dynamic_shared<Entry>() + (run_start / (2 * WARP_THREADS) * OUTPUTS * depth << teams.column_bits) + seat.column;
  if (place == distance) {
#pragma unroll
    for (int output = 0; output < OUTPUTS; ++output)
#pragma unroll UNROLLING
      for (int i = 0; i < depth; ++i) mail[(output * depth + i) << teams.column_bits] = held[output].slots[i];
  }
  __syncthreads();
  if (place == 0) {
#pragma unroll
    for (int output = 0; output < OUTPUTS; ++output)
      held[output].slots.take_best([&](int i) { return mail[(output * depth + i) << teams.column_bits]; }, depth);
  }
  __syncthreads();
}

// Level by level, until the team's first member holds the team's result.
TOPKLAB_DEVICE void merge_team(Accumulator* held, const Teams& teams, const Seat& seat, int depth, Recorder& recorder) {
#pragma unroll 1
  for (u32 level = 0; level < teams.team_bits; ++level) {
    const u32 distance = 1u << (teams.column_bits + level);
    if (distance < WARP_THREADS) take_by_shuffle(held, distance, depth);
    else take_through_shared(held, distance, teams, seat, depth);
#pragma unroll
    for (int output = 0; output < OUTPUTS; ++output) held[output].slots.restore_order(depth);
    recorder.record(held);
  }
}

}  // namespace topklab
