// topklab.topk_indices: one block or cluster finds the winners of one row's window. docs/windows.md explains it.
//
// The host knows only how wide the buffer is. So the kernel chooses its way when it has read the window's length:
//
//   at most k          Every position wins, and no score is read.
//   up to max_alone    Block 0 holds the window in its registers, and selects with a histogram (held_window.cuh).
//   up to max_held     All blocks of the cluster do that together.
//   longer             The sieve streams through it, as in long_rows.cu.
#include "../../../kernels/sieve/filter_long_row.cuh"
#include "held_window.cuh"

constexpr bool STREAMS = PLAN_STREAMS;  // the buffer is wider than max_held

struct Settings {
  u32 max_alone;
  u32 max_held;
  u32 prefetched_bytes;  // by each block
  // The rest is the sieve's, as in long_rows.cu.
  u32 index_bits;
  u32 capacity;
  u32 sample_every;
  u32 sample_rank;
};

// A tensor with an integer for each row.
struct PerRow {
  const void* entries;
  u32 stride;  // 0 if one entry serves all rows
};

// Every warp reads its row's start, length and offset before it can start its loads. So their types are fixed when the
// kernel is compiled, which saves a hundred instructions. WIDTH is 32 or 64, or 0 if the call has no such tensor.
template <int WIDTH>
TOPKLAB_DEVICE auto entry_of(const PerRow& tensor, u32 row, int if_absent) {
  using Integer = Conditional<WIDTH == 64, i64, int>;
  return WIDTH == 0 ? Integer(if_absent) : ((const Integer*)tensor.entries)[u64(row) * tensor.stride];
}

// The part of [start, start + length) that lies in the row. No sum here can overflow, whatever the two numbers are.
// Without lengths, a window runs to the row's end, however far before the row it starts.
template <typename Start, typename Length>
TOPKLAB_DEVICE RowSegment window_of(const Bits* row, int n, Start given_start, Length given_length, Codec codec) {
  using Integer = decltype(given_start + given_length);
  const int first = min_of<Integer>(max_of<Integer>(given_start, 0), n);
  const Integer before_row = PLAN_LENGTH_BITS == 0 ? 0 : min_of<Integer>(given_start, 0);
  const Integer length = max_of<Integer>(max_of<Integer>(given_length, 0) + before_row, 0);
  // The broadcast tells the compiler that all lanes have the same length. Otherwise every shuffle and barrier behind a
  // branch on it would be compiled with a check for divergence.
  return {row + first, 1, 0, broadcast<WARP_THREADS>(u32(min_of<Integer>(length, n - first)), 0), codec};
}

// The loads of a window must wait for the previous kernel and then for the window's length. A prefetch into the L2
// cache need wait for neither, because that cache never holds stale data.
TOPKLAB_DEVICE void prefetch_head(const Bits* row, i64 n, u32 block, u32 bytes) {
  const u64 first = -u64(row) % 16 + block * bytes;
  const u64 row_bytes = n * sizeof(Bits);
  if (threadIdx.x == 0 && first + 16 <= row_bytes)
    prefetch_l2((const char*)row + first, min_of<u64>(bytes, (row_bytes - first) / 16 * 16));
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    topk_indices(const Tensors tensors, const Layout layout, const PerRow starts, const PerRow lengths,
                 const PerRow offsets, const PageTable table, const Settings settings) {
  const Cluster cluster{LOG2_CLUSTER_BLOCKS};
  const u32 k = layout.k;
  const Bits* const row = InputRow(tensors, layout, cluster.number).input;
  if (settings.prefetched_bytes > 0 && warp_id() == 0)
    prefetch_head(row, layout.n, cluster.block, settings.prefetched_bytes);
  await_previous_kernel();
  const auto start = entry_of<PLAN_START_BITS>(starts, cluster.number, 0);
  const auto length = entry_of<PLAN_LENGTH_BITS>(lengths, cluster.number, layout.n);
  const auto offset = entry_of<PLAN_OFFSET_BITS>(offsets, cluster.number, 0);
  const RowSegment window = window_of(row, layout.n, start, length, Codec(settings.index_bits));
  const IndexWriter writer(table, cluster.number, offset, (int*)tensors.indices + u64(cluster.number) * k);

  if (window.length <= k) {
    TOPKLAB_PHASE("write");
    admit_next_kernel();
    if (cluster.block == 0)
      writer.write_run<THREADS>(0, k, [&](u32 slot) { return slot < window.length ? slot : IndexWriter::EMPTY; });
    return;
  }

  if (!STREAMS || window.length <= settings.max_held) {
    const bool is_alone = window.length <= settings.max_alone;
    if (is_alone && cluster.block != 0) return;
    select_from_held(Cluster{is_alone ? 0 : cluster.log2_blocks}, window, k, writer);
  } else {
    if (threadIdx.x == 0) survivor_buffer().count = 0;
    const auto [bound, survivors] =
        filter_long_row(cluster, window, settings.sample_every, settings.sample_rank, settings.capacity, Unobserved());
    rank_survivors(cluster, survivors, window, bound, k, settings.capacity, /*sorted=*/false,
                   [&](u32 rank, Entry entry) { writer.write(rank, window.codec.index(entry)); });
  }
}
