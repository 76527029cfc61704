// What reading a row leaves behind: a record for each chunk. Every block of the cluster gets a copy of all records, so
// all blocks come to the same decisions without telling each other.
#pragma once
#include "chunks.cuh"

// A second read serves this many candidates at once. Each costs two more instructions for each logit.
constexpr int TESTED = 2;

struct alignas(16) ChunkRecord {
  float maximum;
  float sum;             // of the weights, with `maximum` as their reference
  float before[TESTED];  // the part of that sum which ranks before each tested candidate

  // Whether any token of the chunk may rank before one with this logit.
  TOPKLAB_DEVICE bool reaches(float logit) const { return maximum >= logit; }
};

// All threads of the cluster call its functions together.
class ChunkTable {
  const Cluster cluster;
  const RowSegment& row;
  const Temperature temperature;
  bool is_being_copied = false;  // other blocks may still be reading this block's records

  // Each block has written the records of its own chunks. Copy the others' records from their shared memory.
  TOPKLAB_DEVICE void share() {
    if (cluster.blocks > 1) {
      sync_cluster();
#pragma unroll 1
      for (u32 chunk = threadIdx.x; chunk < chunks; chunk += THREADS) {
        const u32 owner = owner_of(chunk, cluster);
        if (owner != cluster.block) records[chunk] = *map_shared_rank(&records[chunk], owner);
      }
      cluster_arrive();
      is_being_copied = true;
    }
    __syncthreads();
  }

  // For each tested candidate j, record the sum of the weights of the chunk's items for which ranks_before(item, j).
  template <typename RanksBefore>
  TOPKLAB_DEVICE void record_before(u32 chunk, const ChunkItems& items, RanksBefore ranks_before) {
    const float maximum = records[chunk].maximum;
    float before[TESTED] = {};
#pragma unroll
    for (int item = 0; item < ChunkItems::COUNT; ++item) {
      const float weight = temperature.weight(items.logit(item), maximum);
#pragma unroll
      for (int j = 0; j < TESTED; ++j)
        if (ranks_before(item, j)) before[j] += weight;
    }
#pragma unroll
    for (int j = 0; j < TESTED; ++j) {
      const float sum = warp_sum(before[j]);
      if (lane_id() == 0) records[chunk].before[j] = sum;
    }
  }

 public:
  ChunkRecord* const records;  // in shared memory, or in global memory if the cluster is one block
  const u32 chunks;

  TOPKLAB_DEVICE ChunkTable(Cluster cluster, const RowSegment& row, Temperature temperature, ChunkRecord* records)
      : cluster(cluster), row(row), temperature(temperature), records(records), chunks(chunks_in(row)) {}

  // A block must call this before it ends, because its shared memory ends with it.
  TOPKLAB_DEVICE void wait_until_copied() {
    if (is_being_copied) cluster_wait();
    is_being_copied = false;
  }

  // Read the row, and record each chunk's maximum and sum. Tokens whose entries are below the bound do not count.
  TOPKLAB_DEVICE void summarize(Entry bound) {
    wait_until_copied();
    for_each_chunk(cluster, row, [&](u32 chunk, ChunkItems& items) {
      items.drop_below(bound, row, chunk);
      const float maximum = items.maximum();
      // In a chunk of nothing but -inf, that reference would make every weight NaN.
      const float sum = warp_sum(items.sum_of_weights(temperature, max_of(maximum, -FLOAT_MAX)));
      if (lane_id() == 0) records[chunk] = {maximum, sum};
    });
    admit_next_kernel();
    share();
  }

  // Read the chunks from `from` to before `to` again, and record how much of each ranks before the tested entries.
  // Chunks that cannot reach any of them are skipped. tested[0] must be the least.
  //
  // The sums leave out some terms of the chunk's whole sum, and add the rest in the same order. Rounding is monotonic,
  // so they are never above the whole sum, and never below any one of their terms.
  TOPKLAB_DEVICE void measure(const Entry (&tested)[TESTED], u32 from, u32 to) {
    wait_until_copied();
    const auto is_needed = [&](u32 chunk) { return records[chunk].reaches(logit_of(tested[0])); };
    for_each_chunk(cluster, row, from, to, is_needed, [&](u32 chunk, ChunkItems& items) {
      // A tie ranks before a candidate only if it lies earlier in the row. Outside the candidate's own chunk that is
      // the same for all ties, so one compare of floats is enough.
      float thresholds[TESTED];
      bool holds_a_candidate = false;
#pragma unroll
      for (int j = 0; j < TESTED; ++j) {
        const u32 own_chunk = row.codec.index(tested[j]) / ChunkItems::CHUNK_LENGTH;
        thresholds[j] = logit_of_key(Codec::key(tested[j]) + (chunk > own_chunk));
        holds_a_candidate |= chunk == own_chunk;
      }
      const auto by_entry = [&](int item, int j) { return items.entry(row, chunk, item) > tested[j]; };
      const auto by_logit = [&](int item, int j) { return items.logit(item) >= thresholds[j]; };
      if (holds_a_candidate) record_before(chunk, items, by_entry);
      else record_before(chunk, items, by_logit);
    });
    share();
  }
};
