// A few rows, where time goes by trips to memory: a block or a cluster holds the whole row in its registers.
//
// So there is one trip and no sample. Each block bounds its part by the k-th best of its threads' bests, which is
// certain, and leaves few more than k survivors.
#include "batch.cuh"
#include "survivors.cuh"
#include "topklab/bound.cuh"

constexpr int EACH = PLAN_EACH;  // elements per thread

struct Settings {
  TraceRecord* trace;
  u32 index_bits, cluster_bits, capacity, sorted;
};

extern "C" __global__ void __launch_bounds__(THREADS, THREADS < 1024 ? 2 : 1)
    held_rows(const Tensors tensors, const Layout layout, const Settings settings) {
  Buffer& own = buffer();
  const Cluster cluster{settings.cluster_bits};
  const u32 k = layout.k, capacity = settings.capacity;
  const Codec codec(settings.index_bits);
  if (threadIdx.x == 0) own.count = 0;
  await_previous_kernel();
  const InputRow row(tensors, layout, cluster.number);
  const RowElements whole = elements_of(row, layout, codec), part = part_of(whole, cluster.block, cluster.blocks);

  const Batch<THREADS, EACH> batch(part, threadIdx.x);
  const Entry best = batch.best(), bound = bound_from_sample(own.ranking, own.scratch, own.entries, own.guess, best, k);
  Range range;
  if (best >= bound) {
    const auto keep = [&](Entry entry) { range.include(entry), own.append(entry, capacity); };
    keep(best);
    if (const u32 mask = batch.may_reach(bound, part.cut_with_ties(bound)); __popc(mask) > 1)
      for_each_set_bit(mask, [&](u32 bit) {
        if (const Entry entry = batch.entry(bit); entry >= bound && entry != best) keep(entry);
      });
  }
  const Tally tally = count_survivors(cluster, range);
  if (TRACED && threadIdx.x == 0) settings.trace[blockIdx.x] = TraceRecord::of(bound, codec, own.count);

  rank_survivors(cluster, tally, whole, bound, k, capacity, settings.sorted,
                 [&](u32 rank, Entry entry) { Output(tensors, layout, row, codec).write(rank, entry); });
}
