// Drawing among a row's top k, which the sieve has left in order. One warp calls these functions together.
#pragma once
#include "filters.cuh"

// The winners of one row, and their masses.
class Winners {
  const Entry* const entries;
  const Temperature temperature;
  const float maximum;
  const float min_log2_weight;

 public:
  const u32 count;

  TOPKLAB_DEVICE Winners(const Entry* entries, u32 count, Filters filters)
      : entries(entries),
        temperature(filters.temperature()),
        maximum(logit_of(entries[0])),
        min_log2_weight(filters.min_log2_weight()),
        count(count) {}

  // A rank from `count` on has no mass, and does not pass min_p.
  TOPKLAB_DEVICE float log2_weight(u32 rank) const {
    constexpr u32 MINUS_INFINITY = 0xff800000;
    return rank < count ? temperature.log2_weight(logit_of(entries[rank]), maximum) : bit_cast<float>(MINUS_INFINITY);
  }
  TOPKLAB_DEVICE Mass mass(u32 rank) const { return to_mass(exp2_approx(log2_weight(rank)), FINE_UNIT); }
  TOPKLAB_DEVICE bool passes_min_p(u32 rank) const { return log2_weight(rank) >= min_log2_weight; }
};

// Return the rank that is drawn.
TOPKLAB_DEVICE u32 draw_among_many(const Winners& winners, Filters filters, u64 fraction) {
  u32 kept = winners.count;
  if (filters.has_top_p())
    kept = pick(winners.count, filters.top_p_fraction(), [&](u32 rank) { return winners.mass(rank); }).item + 1;
  return pick(kept, fraction, [&](u32 rank) { return winners.passes_min_p(rank) ? winners.mass(rank) : 0; }).item;
}

// The same for up to two winners in each lane. One scan then serves both filters and the draw, where draw_among_many
// needs four, one after another.
TOPKLAB_DEVICE u32 draw_among_few(const Winners& winners, Filters filters, u64 fraction) {
  const auto count = [](bool first, bool second) {
    return u32(__popc(__ballot_sync(ALL_LANES, first)) + __popc(__ballot_sync(ALL_LANES, second)));
  };
  const u32 first = 2 * lane_id();
  const u32 second = first + 1;

  // With the masses laid end to end, find where this lane's two end.
  const Mass of_second = winners.mass(second);
  const Mass second_end = inclusive_scan<WARP_THREADS>(winners.mass(first) + of_second);
  const Mass first_end = second_end - of_second;
  // The rank at share / 2^64 of the way through the mass of the first `among` winners.
  const auto rank_at = [&](u64 share, u32 among) {
    const u32 last = among - 1;
    const Mass total = broadcast<WARP_THREADS>(last % 2 ? second_end : first_end, last / 2);
    const Mass target = __umul64hi(share, total);
    return count(first_end <= target, second_end <= target);
  };

  u32 kept = count(winners.passes_min_p(first), winners.passes_min_p(second));
  if (filters.has_top_p()) kept = min_of(kept, rank_at(filters.top_p_fraction(), winners.count) + 1);
  return rank_at(fraction, kept);
}

TOPKLAB_DEVICE Entry draw_among(const Entry* entries, u32 k, Filters filters, u64 fraction) {
  if (filters.is_greedy() || !is_finite(logit_of(entries[0]))) return entries[0];
  const Winners winners(entries, k, filters);
  const bool are_few = k <= 2 * WARP_THREADS;
  return entries[are_few ? draw_among_few(winners, filters, fraction) : draw_among_many(winners, filters, fraction)];
}
