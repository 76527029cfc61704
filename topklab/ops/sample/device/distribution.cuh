// A row's distribution, as its table of chunks gives it. A warp calls these functions together, and needs no other.
#pragma once
#include "chunk_table.cuh"
#include "philox.cuh"

struct Drawn {
  Entry entry;
  Mass total;  // of all that it was drawn from
};

struct MassRange {
  Mass low;
  Mass high;
};

class Distribution {
  const RowSegment& row;
  const ChunkTable& table;
  const float unit;  // of a mass; small enough that a whole row of weights of 1 stays below 2^62

  // The factor that turns a chunk's weights into weights against the row's maximum.
  TOPKLAB_DEVICE float factor_of(const ChunkRecord& record) const {
    return temperature.weight(record.maximum, maximum);
  }

  TOPKLAB_DEVICE float find_maximum() const {
    float found = table.records[0].maximum;
#pragma unroll 4
    for (u32 chunk = lane_id(); chunk < table.chunks; chunk += WARP_THREADS)
      found = max_or_nan(found, table.records[chunk].maximum);
    return warp_max(found);
  }

 public:
  const Temperature temperature;
  const float maximum;  // of the row. Unless it is finite, the row has no distribution and only `argmax` may be called.

  TOPKLAB_DEVICE Distribution(const RowSegment& row, const ChunkTable& table, Temperature temperature)
      : row(row),
        table(table),
        unit(float(1ull << (62 - bit_width(u32(row.length))))),
        temperature(temperature),
        maximum(find_maximum()) {}

  // The mass of a sum of weights from this chunk.
  TOPKLAB_DEVICE Mass mass_of(float sum, const ChunkRecord& record) const {
    return to_mass(sum * factor_of(record), unit);
  }

  TOPKLAB_DEVICE u32 argmax() const {
    const auto is_maximum = [&](float logit) { return logit == maximum || logit != logit; };
    u32 chunk = lane_id();
    while (chunk < table.chunks && !is_maximum(table.records[chunk].maximum)) chunk += WARP_THREADS;
    chunk = __reduce_min_sync(ALL_LANES, chunk);

    ChunkItems items;
    items.load(row, chunk);
    u32 first = ~0u;
#pragma unroll
    for (int item = ChunkItems::COUNT - 1; item >= 0; --item)
      if (is_maximum(items.logit(item))) first = ChunkItems::position(chunk, lane_id(), item);
    return __reduce_min_sync(ALL_LANES, first);
  }

  // Draw a token in three steps: a chunk, a lane's share of it, and a token of that share. Each step has 64 random bits
  // of its own, and weighs against a nearer maximum, so even a token of the far tail gets its right probability.
  // `bound` must be the one that the table was summarized with.
  TOPKLAB_DEVICE Drawn draw(RandomStream random, u32 number, Entry bound) const {
    const u64 fraction_of_lane = random.fraction(number, lane_id());
    const auto fraction = [&](int step) { return broadcast<WARP_THREADS>(fraction_of_lane, step); };

    const auto [chunk, total] = pick(table.chunks, fraction(0), [&](u32 chunk) {
      const ChunkRecord& record = table.records[chunk];
      return mass_of(record.sum, record);
    });

    ChunkItems items;
    items.load(row, chunk);
    items.drop_below(bound, row, chunk);
    const float reference = table.records[chunk].maximum;
    const Mass of_lane = to_mass(items.sum_of_weights(temperature, reference), FINE_UNIT);
    const u32 lane = pick(WARP_THREADS, fraction(1), [&](u32) { return of_lane; }).item;

    // Now lane i looks at item i of the chosen lane.
    const u32 position = ChunkItems::position(chunk, lane, lane_id());
    const bool exists = lane_id() < ChunkItems::COUNT && position < row.length;
    const Entry entry = exists ? row.entry(row.key(load_global(row.address(position))), position) : 0;
    const Mass of_item = entry >= bound ? to_mass(temperature.weight(logit_of(entry), reference), FINE_UNIT) : 0;
    const u32 item = pick(WARP_THREADS, fraction(2), [&](u32) { return of_item; }).item;
    return {broadcast<WARP_THREADS>(entry, item), total};
  }

  // What the records alone say of the mass that ranks before a token. Of a chunk that reaches the token, we know only
  // that its maximum has the weight 1, and that the token does not rank before itself.
  //
  // The range is added up in floats, which is quick, and is then widened by more than they can be off. So it always
  // holds the mass that a second read would find.
  TOPKLAB_DEVICE MassRange mass_before(Entry entry) const {
    const float logit = logit_of(entry);
    float low = 0;
    float high = 0;
#pragma unroll 5
    for (u32 chunk = lane_id(); chunk < table.chunks; chunk += WARP_THREADS) {
      const ChunkRecord record = table.records[chunk];
      const float factor = factor_of(record);
      if (record.maximum > logit) low += factor;
      if (record.reaches(logit)) high += record.sum * factor;
    }
    const ChunkRecord own = table.records[row.codec.index(entry) / ChunkItems::CHUNK_LENGTH];
    const float own_weight = temperature.weight(logit, own.maximum) * factor_of(own);

    // A chunk's sum and a part of it are each off by less than 2^-18 of the sum. Each addition above is off by at most
    // 2^-24 of the total, and a lane makes one for every 32 chunks. A second read rounds each chunk's mass up by one.
    const float margin = 0x1p-15f + 0x1p-28f * table.chunks;
    const Mass least = to_mass(warp_sum(low) * (1 - margin), unit);
    const Mass most = to_mass(warp_sum(high) * (1 + margin) - own_weight, unit);
    return {max_of(least, 1ull) - 1, most + table.chunks};
  }
};
