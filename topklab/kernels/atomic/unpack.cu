// From a row's final slots to its values and indices. Macros: FORMAT, LARGEST, STAGE.
#include "stages.cuh"
#include "topklab/keys.cuh"
#include "topklab/layout.cuh"

using namespace topklab;

using Ranking = Order<FORMAT, LARGEST>;
using Bits = Ranking::Bits;

// Values are read back from the input, because a key has lost a zero's sign and a NaN's payload.
extern "C" __global__ void atomic_unpack(Tensors tensors, Layout layout, const u64* slots) {
  TOPKLAB_PHASE("unpack");
  const i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= layout.rows * layout.k) return;
  const Row<Bits> row(tensors, layout, at / layout.k);
  const i64 index = slots[at] == EMPTY ? -1 : STAGE::index(slots[at]);
  const i64 rank = at % layout.k;
  const Bits value = index < 0 ? Ranking::filler() : row.input[index * layout.axis_stride];
  row.write(tensors, layout, rank, value, index);
}
