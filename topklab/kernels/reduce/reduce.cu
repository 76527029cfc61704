// Top-k, max or min along one axis, after cubek's reductions. launch.py sets the macros from a plan's blueprint.
#include "routines.cuh"

namespace topklab {

using ValueOut = Conditional<WIDENS, Format::Value, Bits>;
using IndexOut = Conditional<INDEX_BYTES == 8, i64, int>;

// Neighbouring outputs that one instruction stores.
template <typename T>
struct alignas(STORE_WIDTH * sizeof(T)) Neighbours {
  T items[STORE_WIDTH];

  TOPKLAB_DEVICE T& operator[](int i) { return items[i]; }
  TOPKLAB_DEVICE void store(void* tensor, i64 at) const { *(Neighbours*)((T*)tensor + at) = *this; }
};

TOPKLAB_DEVICE void write_winners(const Accumulator* held, const Row<Bits>& row, const Tensors& tensors,
                                  const Layout& layout) {
  const int k = SLOTS == 1 ? 1 : layout.k;
#pragma unroll UNROLLING
  for (int rank = 0; rank < depth_for(k); ++rank) {
    if (rank >= k) continue;
    const bool filled = rank < row.length;
#pragma unroll
    for (int first = 0; first < OUTPUTS; first += STORE_WIDTH) {
      Neighbours<ValueOut> values;
      Neighbours<IndexOut> indices;
#pragma unroll
      for (int i = 0; i < STORE_WIDTH; ++i) {
        const Entry entry = held[first + i].slots[rank];
        const Bits bits =
            filled ? Ranking::value_of(entry, row.input + first + i, layout.axis_stride) : Direction::filler();
        if constexpr (WIDENS) values[i] = Format::value(bits);
        else values[i] = bits;
        indices[i] = filled ? IndexOut(Ranking::position_of(entry)) : -1;
      }
      const i64 at = row.out + first * layout.out_inner_stride + rank * layout.out_axis_stride;
      if (WRITES_VALUES) values.store(tensors.values, at);
      if (HAS_INDICES) indices.store(tensors.indices, at);
    }
  }
}

TOPKLAB_DEVICE void write_part(const Accumulator* held, const Teams& teams, const Layout& layout, const Seat& seat) {
  const int depth = depth_for(layout.k);
#pragma unroll UNROLLING
  for (int i = 0; i < depth; ++i)
#pragma unroll
    for (int output = 0; output < OUTPUTS; ++output)
      teams.parts[(i64(seat.part) * depth + i) * layout.rows + seat.row + output] = held[output].slots[i];
}

}  // namespace topklab

// Where rows are split it runs twice: over the input, and with MERGES_PARTS over the parts' results.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    reduce(const topklab::Tensors tensors, const topklab::Layout layout, const topklab::Teams teams) {
  using namespace topklab;
  const bool is_last = MERGES_PARTS || teams.splits == 1;
  if (MERGES_PARTS) await_previous_kernel();
  if (!is_last) admit_next_kernel();

  const Seat seat(teams, layout);
  const Row<Bits> row(tensors, layout, seat.busy ? seat.row : 0);
  Recorder recorder(teams, seat, layout.k);
  Accumulator held[WIDTH];
  if constexpr (MERGES_PARTS) read_parts(held[0], teams, layout, seat, recorder);
  else read_share(held, row, layout, seat, recorder);
  merge_team(held, teams, seat, depth_for(layout.k), recorder);

  if (!seat.leads) return;
  if (is_last) write_winners(held, row, tensors, layout);
  else write_part(held, teams, layout, seat);
}
