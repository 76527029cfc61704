// What reading a row leaves behind: a record for each chunk. Every block of the cluster gets a copy of all records, so
// all blocks come to the same decisions without telling each other.
#pragma once
#include "chunks.cuh"
#include "filters.cuh"

struct alignas(8) ChunkRecord {
  float maximum;
  float sum;  // of the weights, with `maximum` as their reference

  // Whether any token of the chunk may rank before one with this logit.
  TOPKLAB_DEVICE bool reaches(float logit) const { return maximum >= logit; }
};

// All threads of the cluster call its functions together.
class ChunkTable {
  const Cluster cluster;
  const RowSegment& row;
  const SampleKeywords& keywords;
  bool is_being_copied = false;  // other blocks may still be reading this block's shared memory

  // Each block has written the records of its own chunks. Copy the others' records from their shared memory.
  TOPKLAB_DEVICE void share() {
    if (cluster.blocks > 1) {
      sync_cluster();
#pragma unroll 1
      for (u32 chunk = threadIdx.x; chunk < chunks; chunk += THREADS) {
        const u32 owner = owner_of(chunk, cluster);
        if (owner != cluster.block) records[chunk] = *map_shared_rank(&records[chunk], owner);
      }
      end_copying();
    }
    __syncthreads();
  }

 public:
  ChunkRecord* const records;  // in shared memory, or in global memory if the cluster is one block
  const u32 chunks;

  TOPKLAB_DEVICE ChunkTable(Cluster cluster, const RowSegment& row, const SampleKeywords& keywords,
                            ChunkRecord* records)
      : cluster(cluster), row(row), keywords(keywords), records(records), chunks(chunks_in(row)) {}

  // Tell the other blocks of the cluster that this one has finished reading their shared memory.
  TOPKLAB_DEVICE void end_copying() {
    cluster_arrive();
    is_being_copied = true;
  }

  // A block must call this before it overwrites what the others copy. It must also call it before it ends, because its
  // shared memory ends with it.
  TOPKLAB_DEVICE void wait_until_copied() {
    if (is_being_copied) cluster_wait();
    is_being_copied = false;
  }

  // Read the row, and record each chunk's maximum and sum. Tokens whose entries are below the bound do not count.
  TOPKLAB_DEVICE void summarize(Entry bound) {
    wait_until_copied();
    auto reader = every_chunk(cluster, row);
    const Temperature temperature = keywords.filters().temperature();  // The first loads need not wait for this.
    reader.for_each([&](u32 chunk, ChunkItems& items) {
      items.drop_below(bound, row, chunk);
      const float maximum = items.maximum();
      // In a chunk of nothing but -inf, that reference would make every weight NaN.
      const float sum = warp_sum(items.sum_of_weights(temperature, max_of(maximum, -FLOAT_MAX)));
      if (lane_id() == 0) records[chunk] = {maximum, sum};
    });
    admit_next_kernel();
    share();
  }
};
