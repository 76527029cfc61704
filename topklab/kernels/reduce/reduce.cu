// Top-k, max or min along one axis, after cubek's reductions. launch.py sets the macros from a plan's blueprint.
// team.cuh says how threads share a row, and instructions.cuh how elements rank.
#include "merge.cuh"
#include "read.cuh"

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

TOPKLAB_DEVICE void write_winners(const Accumulator* accumulators, const Row<Bits>& row, const Tensors& tensors,
                                  const Layout& layout) {
  const int k = SLOTS == 1 ? 1 : layout.k;
#pragma unroll UNROLLING
  for (int rank = 0; rank < depth_for(k); ++rank) {
    if (rank >= k) continue;
    const bool filled = rank < row.length;  // a ragged row may be shorter than k
#pragma unroll
    for (int first = 0; first < OUTPUTS; first += STORE_WIDTH) {
      Neighbours<ValueOut> values;
      Neighbours<IndexOut> indices;
#pragma unroll
      for (int i = 0; i < STORE_WIDTH; ++i) {
        const Entry entry = accumulators[first + i].slots[rank];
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

// Leave one part's candidates for the second launch.
TOPKLAB_DEVICE void write_part(const Accumulator* accumulators, const Teams& teams, const Layout& layout,
                               const Member& member) {
  const int depth = depth_for(layout.k);
#pragma unroll UNROLLING
  for (int i = 0; i < depth; ++i)
#pragma unroll
    for (int output = 0; output < OUTPUTS; ++output)
      teams.parts[(i64(member.part) * depth + i) * layout.rows + member.row + output] = accumulators[output].slots[i];
}

}  // namespace topklab

// Where rows are split, this runs twice: first over the input, and then with MERGES_PARTS over the parts' candidates.
extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1)
    reduce(const topklab::Tensors tensors, const topklab::Layout layout, const topklab::Teams teams) {
  using namespace topklab;
  const bool is_last = MERGES_PARTS || teams.splits == 1;
  if (MERGES_PARTS) await_previous_kernel();
  if (!is_last) admit_next_kernel();

  const Member member(teams, layout);
  const Row<Bits> row(tensors, layout, member.has_row ? member.row : 0);
  Recorder recorder(teams, member, layout.k);
  Accumulator accumulators[WIDTH];
  TOPKLAB_PHASE("read");
  if constexpr (MERGES_PARTS) read_parts(accumulators[0], teams, layout, member, recorder);
  else read_share(accumulators, row, layout, member, recorder);
  TOPKLAB_PHASE("merge");
  merge_team(accumulators, teams, member, depth_for(layout.k), recorder);

  TOPKLAB_PHASE("write");
  if (!member.is_first) return;
  if (is_last) write_winners(accumulators, row, tensors, layout);
  else write_part(accumulators, teams, layout, member);
}
