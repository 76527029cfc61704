// The instructions: how an element ranks, and what a thread holds while it reads. The routines know only
//
//   entry_of(bits, position)        an element as an Entry, and position_of and value_of for the way back
//   Accumulator::start(...)         before a thread's first element
//   Accumulator::add(...)           for each element, at rising positions
//   Accumulator::finish(...)        which leaves the result in Accumulator::slots
#pragma once
#include "slots.cuh"
#include "topklab/keys.cuh"

namespace topklab {

using Format = FORMAT;
using Direction = Order<Format, LARGEST>;
using Bits = Format::Bits;
using Key = Format::Key;
using Position = Conditional<ACCUMULATOR_BITS == 128, u64, u32>;
constexpr bool HAS_INDICES = INDEX_BYTES > 0;

// Top-k ranks NaN above +inf in both directions. For min, as for max, NaN beats every number.
constexpr bool NAN_BEATS_LOWEST = EXTREME && !LARGEST && Format::IS_FLOAT;

// With indices, an entry is an ordered key above the element's position.
template <typename F>
struct WithPositions {
  using Packing = EntryCodec<Entry, BITS<Key>>;

  static TOPKLAB_DEVICE Entry entry_of(Bits bits, Position position) {
    const bool promoted = NAN_BEATS_LOWEST && F::key(bits) == F::HIGHEST;
    return Packing(BITS<Position>).pack(promoted ? Key(Bits(-1)) : Direction::key(bits), position);
  }
  static TOPKLAB_DEVICE Position position_of(Entry entry) { return Packing(BITS<Position>).index(entry); }
  static TOPKLAB_DEVICE Key key_of(Entry entry) { return Packing::key(entry); }

  // Only zeros and NaNs are read again.
  static TOPKLAB_DEVICE Bits value_of(Entry entry, const Bits* row, i64 stride) {
    const Key key = key_of(entry);
    const bool promoted = NAN_BEATS_LOWEST && key == Bits(-1);
    return Direction::key_is_lossless(key) && !promoted ? Direction::bits(key) : row[position_of(entry) * stride];
  }
};

// Without indices, an entry is a key that loses no bit. For floats that is the IEEE total order, turned until the NaNs
// at its bottom come out at the top. So -0.0 ranks below +0.0, and NaNs rank by their bits.
template <typename F>
struct ValuesAlone {
  static constexpr Bits BEFORE = NAN_BEATS_LOWEST ? Bits(-1) : 0, AFTER = Direction::FLIP ^ BEFORE;

  static TOPKLAB_DEVICE Entry entry_of(Bits bits, Position) {
    if constexpr (!F::IS_FLOAT) return Direction::key(bits);
    else return Bits((bits ^ flip(bits & F::SIGN) ^ BEFORE) - (F::SIGN - 1 - F::INF)) ^ AFTER;
  }
  static TOPKLAB_DEVICE Position position_of(Entry) { return 0; }
  static TOPKLAB_DEVICE Key key_of(Entry entry) { return entry; }

  static TOPKLAB_DEVICE Bits value_of(Entry entry, const Bits*, i64) {
    if constexpr (!F::IS_FLOAT) return Direction::bits(entry);
    else {
      const Bits total = Bits((Bits(entry) ^ AFTER) + (F::SIGN - 1 - F::INF)) ^ BEFORE;
      return total ^ flip(!(total & F::SIGN));
    }
  }

 private:
  static TOPKLAB_DEVICE Bits flip(bool negative) { return negative ? Bits(-1) : Bits(F::SIGN); }
};

using Ranking = Conditional<HAS_INDICES, WithPositions<Format>, ValuesAlone<Format>>;

// Every element goes through the selection network. It lies at `position + offset`.
struct Selection {
  Slots slots;

  TOPKLAB_DEVICE void start(Position, int depth) { slots.clear(depth); }
  TOPKLAB_DEVICE void add(Bits bits, Position position, Position offset, int depth) {
    slots.insert(Ranking::entry_of(bits, position + offset), depth);
  }
  TOPKLAB_DEVICE void finish(bool, Position) {}
};

// The inverse of F::value, up to a NaN's payload.
template <typename F>
TOPKLAB_DEVICE Bits narrowed(typename F::Value value) {
  if constexpr (!F::IS_FLOAT) return value;
  else if constexpr (sizeof(Bits) > 2) return bit_cast<Bits>(value);
  else if constexpr (F::INF != 0x7c00) return bit_cast<u32>(value) >> 16;
  else {
    const u32 rebiased = bit_cast<u32>(value * 0x1p-112f);  // exact: float16's denormals become float32's
    return (rebiased >> 16 & 0x8000) | (rebiased >> 13 & 0x7fff);
  }
}

// One slot needs no keys: two compares and two selects per element keep up with memory, even for 16-bit elements.
struct Champion {
  Slots slots;
  Format::Value best;
  Position where;

  // If nothing beats the worst value, the first element is that value.
  TOPKLAB_DEVICE void start(Position first, int) { best = Format::value(Direction::filler()), where = first; }
  TOPKLAB_DEVICE void add(Bits bits, Position position, Position, int) {
    const Format::Value value = Format::value(bits);
    const bool better_or_nan = LARGEST ? !(value <= best) : !(value >= best);
    if (better_or_nan & (best == best)) best = value, where = position;
  }
  TOPKLAB_DEVICE void finish(bool saw_any, Position offset) {
    slots.cells[0] = saw_any ? Ranking::entry_of(narrowed<Format>(best), where + offset) : Entry(0);
  }
};

using Accumulator = Conditional<EXTREME && HAS_INDICES, Champion, Selection>;

}  // namespace topklab
