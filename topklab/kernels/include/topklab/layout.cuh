// Where a problem's rows lie in memory. kernels/layout.py packs these two kernel parameters.
#pragma once
#include "topklab/types.cuh"

namespace topklab {

struct Tensors {
  const void* input;
  void* values;
  void* indices;
  const void* lengths;  // null unless rows are ragged
};

// The input is [outer, n, inner] and the outputs are [outer, k, inner], as in core/problem.py. Strides are in elements.
struct Layout {
  i64 rows, n, k, inner;
  i64 outer_stride, axis_stride, inner_stride;
  i64 out_outer_stride, out_axis_stride, out_inner_stride;
  int wide_indices;  // the output's indices are int64, and not int32
  int wide_lengths;  // the same for the lengths
};

// One row of the input, and where its winners go in the outputs. A kernel that knows its rows to be FLAT (layout.inner
// is 1), or not RAGGED, saves the instructions that would find that out.
template <typename Bits, bool FLAT = false, bool RAGGED = true>
struct Row {
  const Bits* input;  // its first element
  i64 length;         // from 0 to n, whatever the tensor of lengths says
  i64 out;            // the offset of its first winner in both outputs, in elements

  TOPKLAB_DEVICE Row(const Tensors& tensors, const Layout& layout, i64 row) {
    // Row number outer * layout.inner + inner is x[outer, :, inner]. The two common cases skip the 64-bit division.
    const i64 outer = (FLAT || layout.inner == 1) ? row : layout.inner == layout.rows ? 0 : row / layout.inner;
    const i64 inner = FLAT ? 0 : row - outer * layout.inner;
    input = (const Bits*)tensors.input + outer * layout.outer_stride + inner * layout.inner_stride;
    out = outer * layout.out_outer_stride + inner * layout.out_inner_stride;
    length = layout.n;
    if (RAGGED && tensors.lengths) {
      const i64 given = layout.wide_lengths ? ((const i64*)tensors.lengths)[row] : ((const int*)tensors.lengths)[row];
      length = max_of(0ll, min_of(given, length));
    }
  }

  TOPKLAB_DEVICE void write(const Tensors& tensors, const Layout& layout, i64 rank, Bits value, i64 index) const {
    const i64 at = out + rank * layout.out_axis_stride;
    ((Bits*)tensors.values)[at] = value;
    if (layout.wide_indices) ((i64*)tensors.indices)[at] = index;
    else ((int*)tensors.indices)[at] = index;
  }
};

}  // namespace topklab
