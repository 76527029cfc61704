// Reading a row again, to find exactly how much mass ranks before a candidate.
#pragma once
#include "distribution.cuh"

// A second read serves this many candidates at once. Each costs two more instructions for each logit.
constexpr int TESTED = 2;

// The masses of the chunks that have been read again.
struct Measured {
  static constexpr int COUNT = TESTED + 1;
  static constexpr int WHOLE = TESTED;  // the slot that counts all tokens

  Mass masses[COUNT];  // slot j counts the tokens that rank before tested candidate j
};

// It lies in shared memory.
struct MeasuredParts {
  Measured of_warps[WARPS];
  Measured of_block;
};

// All threads of the cluster call its functions together.
class SecondRead {
  const Cluster cluster;
  const RowSegment& row;
  ChunkTable& table;
  const Distribution& distribution;
  MeasuredParts& parts;

  // Lane j gets the sum of the weights of the chunk's items for which ranks_before(item, j). The lanes from TESTED on
  // get the chunk's whole sum.
  //
  // These sums leave out some terms of the whole sum, and add the rest in the same order. Rounding is monotonic, so
  // they are never above the whole sum, and never below any one of their terms.
  template <typename RanksBefore>
  TOPKLAB_DEVICE float sum_for_lane(ChunkRecord record, const ChunkItems& items, RanksBefore ranks_before) const {
    float before[TESTED] = {};
#pragma unroll
    for (int item = 0; item < ChunkItems::COUNT; ++item) {
      const float weight = distribution.temperature.weight(items.logit(item), record.maximum);
#pragma unroll
      for (int j = 0; j < TESTED; ++j)
        if (ranks_before(item, j)) before[j] += weight;
    }
    float of_lane = record.sum;
#pragma unroll
    for (int j = 0; j < TESTED; ++j) {
      const float sum = warp_sum(before[j]);
      if (lane_id() == j) of_lane = sum;
    }
    return of_lane;
  }

  // Lane j of each warp brings that warp's part of slot j. Every thread gets the sums of the whole cluster.
  TOPKLAB_DEVICE Measured add_up(Mass of_lane) {
    table.wait_until_copied();
    const u32 warp = warp_id();
    if (lane_id() < Measured::COUNT) parts.of_warps[warp].masses[lane_id()] = of_lane;
    __syncthreads();
    if (warp == 0) {
      const Measured of_block = sum_over_lanes(lane_id() < WARPS ? parts.of_warps[lane_id()] : Measured{});
      if (lane_id() == 0) parts.of_block = of_block;
    }
    sync_row(cluster);
    if (cluster.blocks == 1) return parts.of_block;

    const bool has_block = lane_id() < cluster.blocks;
    const Measured total = sum_over_lanes(has_block ? *map_shared_rank(&parts.of_block, lane_id()) : Measured{});
    table.end_copying();
    return total;
  }

  static TOPKLAB_DEVICE Measured sum_over_lanes(Measured measured) {
#pragma unroll
    for (Mass& mass : measured.masses) mass = warp_sum(mass);
    return measured;
  }

 public:
  TOPKLAB_DEVICE SecondRead(Cluster cluster, const RowSegment& row, ChunkTable& table, const Distribution& distribution,
                            MeasuredParts& parts)
      : cluster(cluster), row(row), table(table), distribution(distribution), parts(parts) {}

  // Read the chunks from `from` to before `to`. Those that cannot reach any tested entry are skipped. tested[0] must be
  // the least.
  TOPKLAB_DEVICE Measured measure(const Entry (&tested)[TESTED], u32 from, u32 to) {
    const auto is_needed = [&](u32 chunk) { return table.records[chunk].reaches(logit_of(tested[0])); };
    Mass of_lane = 0;
    ChunkReader(cluster, row, from, to, is_needed).for_each([&](u32 chunk, ChunkItems& items) {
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
      const ChunkRecord record = table.records[chunk];
      const float sum =
          holds_a_candidate ? sum_for_lane(record, items, by_entry) : sum_for_lane(record, items, by_logit);
      of_lane += distribution.mass_of(sum, record);
    });
    return add_up(of_lane);
  }
};
