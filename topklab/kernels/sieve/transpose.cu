// The first and the last launch of a Transposed plan. Between them, the kernels of another plan select from a copy:
//
//   input [n, rows]  --transpose_rows-->  [rows, n]  --select-->  [rows, k]  --transpose_winners-->  outputs [k, rows]
//
// A block moves one tile through shared memory. On the side of the input and the outputs, neighbouring lanes take
// neighbouring rows. On the side of the copy they take neighbouring positions. So every access is coalesced.
#include "common.cuh"

// These three are as in transposed_launch.py.
constexpr int THREADS = 128;
constexpr int TILE_ROWS = WARP_THREADS;
constexpr int TILE_POSITIONS = 64;

constexpr int WARPS = THREADS / WARP_THREADS;
constexpr int ITEMS_PER_THREAD = TILE_ROWS * TILE_POSITIONS / THREADS;

// The contiguous arrays in scratch memory. transpose_rows writes the rows to `values`, and has no `indices`.
// transpose_winners reads the winners from both.
struct Settings {
  Bits* values;
  int* indices;
  i64 row_stride;  // in elements
};

// The padding puts the elements of one position into different banks.
template <typename T>
using SharedTile = T[TILE_ROWS][TILE_POSITIONS + 1];

// The block's tile of rows that are `length` long. Neighbouring blocks take neighbouring rows, and so read the other
// halves of each other's cache lines at about the same time.
struct Tile {
  i64 first_row;
  u32 first_position;
  u32 valid_rows;  // The last tile in either direction may be incomplete.
  u32 valid_positions;

  TOPKLAB_DEVICE Tile(i64 rows, u32 length) {
    const u32 tiles_side_by_side = (rows + TILE_ROWS - 1) / TILE_ROWS;
    first_row = i64(blockIdx.x % tiles_side_by_side) * TILE_ROWS;
    first_position = blockIdx.x / tiles_side_by_side * TILE_POSITIONS;
    valid_rows = min_of<i64>(rows - first_row, TILE_ROWS);
    valid_positions = min_of<u32>(length - first_position, TILE_POSITIONS);
  }

  // A lane past the last row gets that row, and moves nothing.
  TOPKLAB_DEVICE i64 row_of_lane() const { return first_row + min_of<u32>(lane_id(), valid_rows - 1); }

  // Call body(item, position in the tile) for each of the thread's elements. They all lie in row lane_id().
  template <typename Body>
  TOPKLAB_DEVICE void for_each_strided(Body body) const {
#pragma unroll
    for (int item = 0; item < ITEMS_PER_THREAD; ++item) {
      const u32 position = item * WARPS + warp_id();
      if (lane_id() < valid_rows && position < valid_positions) body(item, position);
    }
  }

  // Call body(item, row in the tile, position in the tile, offset in the copy) for each of the thread's elements.
  template <typename Body>
  TOPKLAB_DEVICE void for_each_contiguous(i64 row_stride, Body body) const {
    const u32 own_row = threadIdx.x / TILE_POSITIONS;
    const u32 position = threadIdx.x % TILE_POSITIONS;
    const i64 own_offset = (first_row + own_row) * row_stride + first_position + position;
#pragma unroll
    for (int item = 0; item < ITEMS_PER_THREAD; ++item) {
      const u32 row_offset = item * (THREADS / TILE_POSITIONS);
      if (own_row + row_offset < valid_rows && position < valid_positions)
        body(item, own_row + row_offset, position, own_offset + row_offset * row_stride);
    }
  }
};

// Both kernels load into registers first, so that all loads are in flight before the first is used.
extern "C" __global__ void __launch_bounds__(THREADS)
    transpose_rows(const Tensors tensors, const Layout layout, const Settings settings) {
  __shared__ SharedTile<Key> elements;
  const Tile tile(layout.rows, layout.n);
  await_previous_kernel();
  admit_next_kernel();

  TOPKLAB_PHASE("load");
  const InputRow row(tensors, layout, tile.row_of_lane());
  const Bits* const own = row.input + (tile.first_position + warp_id()) * layout.axis_stride;
  Bits loaded[ITEMS_PER_THREAD] = {};
  tile.for_each_strided([&](int item, u32) { loaded[item] = load_global(own + item * WARPS * layout.axis_stride); });
  tile.for_each_strided([&](int item, u32 position) { elements[lane_id()][position] = loaded[item]; });
  __syncthreads();

  TOPKLAB_PHASE("write");
  tile.for_each_contiguous(settings.row_stride, [&](int, u32 row_in_tile, u32 position, i64 offset) {
    settings.values[offset] = elements[row_in_tile][position];
  });
}

extern "C" __global__ void __launch_bounds__(THREADS)
    transpose_winners(const Tensors tensors, const Layout layout, const Settings settings) {
  __shared__ SharedTile<Key> values;
  __shared__ SharedTile<int> indices;
  const Tile tile(layout.rows, layout.k);
  await_previous_kernel();
  admit_next_kernel();

  TOPKLAB_PHASE("load");
  Bits loaded_values[ITEMS_PER_THREAD] = {};
  int loaded_indices[ITEMS_PER_THREAD] = {};
  tile.for_each_contiguous(settings.row_stride, [&](int item, u32, u32, i64 offset) {
    loaded_values[item] = load_global(settings.values + offset);
    loaded_indices[item] = load_global(settings.indices + offset);
  });
  tile.for_each_contiguous(settings.row_stride, [&](int item, u32 row_in_tile, u32 position, i64) {
    values[row_in_tile][position] = loaded_values[item];
    indices[row_in_tile][position] = loaded_indices[item];
  });
  __syncthreads();

  TOPKLAB_PHASE("write");
  const InputRow row(tensors, layout, tile.row_of_lane());
  tile.for_each_strided([&](int, u32 position) {
    const u32 rank = tile.first_position + position;
    row.write(tensors, layout, rank, values[lane_id()][position], indices[lane_id()][position]);
  });
}
