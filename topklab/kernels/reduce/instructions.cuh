// The instructions: how an element ranks, and what a thread holds while it reads. The routines use only these:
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
    const bool is_best_nan = NAN_BEATS_LOWEST && F::key(bits) == F::HIGHEST;
    return Packing(BITS<Position>).pack(is_best_nan ? Key(Bits(-1)) : Direction::key(bits), position);
  }
  static TOPKLAB_DEVICE Position position_of(Entry entry) { return Packing(BITS<Position>).index(entry); }
  static TOPKLAB_DEVICE Key key_of(Entry entry) { return Packing::key(entry); }

  // The key of a zero has lost its sign, and that of a NaN its payload, so those two are read from the input again.
  static TOPKLAB_DEVICE Bits value_of(Entry entry, const Bits* row, i64 stride) {
    const Key key = key_of(entry);
    const bool is_best_nan = NAN_BEATS_LOWEST && key == Bits(-1);
    return Direction::key_is_lossless(key) && !is_best_nan ? Direction::bits(key) : row[position_of(entry) * stride];
  }
};

// Without indices, an element cannot be read again, so its entry must keep all its bits. For floats it starts from the
// IEEE total order, in which -0.0 is below +0.0 and the NaNs lie at both ends. Subtracting the number of NaNs at the
// bottom makes them wrap around to the top:
//
//   total order   -NaN   -inf ... -0.0  +0.0 ... +inf   +NaN
//   rotated              -inf ... -0.0  +0.0 ... +inf   +NaN   -NaN
//
// Where the smallest win, the order is inverted. Top-k inverts after rotating, so that the NaNs are the worst entries.
// For min they must be the best, so it inverts before.
template <typename F>
struct ValuesAlone {
  static constexpr Bits INVERT_BEFORE = NAN_BEATS_LOWEST ? Bits(-1) : 0;
  static constexpr Bits INVERT_AFTER = Direction::FLIP ^ INVERT_BEFORE;

  static TOPKLAB_DEVICE Entry entry_of(Bits bits, Position) {
    if constexpr (!F::IS_FLOAT) {
      return Direction::key(bits);
    } else {
      const Bits total = bits ^ flip(bits & F::SIGN);
      return Bits((total ^ INVERT_BEFORE) - nans_of_one_sign()) ^ INVERT_AFTER;
    }
  }
  static TOPKLAB_DEVICE Position position_of(Entry) { return 0; }
  static TOPKLAB_DEVICE Key key_of(Entry entry) { return entry; }

  static TOPKLAB_DEVICE Bits value_of(Entry entry, const Bits*, i64) {
    if constexpr (!F::IS_FLOAT) {
      return Direction::bits(entry);
    } else {
      const Bits total = Bits((Bits(entry) ^ INVERT_AFTER) + nans_of_one_sign()) ^ INVERT_BEFORE;
      return total ^ flip(!(total & F::SIGN));
    }
  }

 private:
  static TOPKLAB_DEVICE constexpr Key nans_of_one_sign() { return F::SIGN - 1 - F::INF; }

  // The bits in which a float differs from its place in the total order.
  static TOPKLAB_DEVICE Bits flip(bool negative) { return negative ? Bits(-1) : Bits(F::SIGN); }
};

using Ranking = Conditional<HAS_INDICES, WithPositions<Format>, ValuesAlone<Format>>;

// The accumulator of top-k, in which every element is inserted into the slots. An element lies at `position + offset`:
// the position is its vector's, and the offset is the same for all elements that one accumulator sees.
struct RunningTopK {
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
  else if constexpr (!F::IS_HALF) return bit_cast<u32>(value) >> 16;
  else {
    // The exponent biases of the two formats differ by 112. After this exact product, the float32 holds the float16's
    // exponent and mantissa 13 bits further up, even for a denormal.
    const u32 rebiased = bit_cast<u32>(value * 0x1p-112f);
    return ((rebiased >> 16) & 0x8000) | ((rebiased >> 13) & 0x7fff);
  }
}

// The accumulator of max and min with indices. It compares values, and makes an entry only once, at the end. Its two
// compares and two selects per element keep up with memory, even for 16-bit elements.
struct RunningExtreme {
  Slots slots;
  Format::Value best;
  Position best_position;

  // It starts from the worst value at the first position. If no element beats that, the first element has that value.
  TOPKLAB_DEVICE void start(Position first, int) {
    best = Format::value(Direction::filler());
    best_position = first;
  }
  TOPKLAB_DEVICE void add(Bits bits, Position position, Position, int) {
    const Format::Value value = Format::value(bits);
    const bool better_or_nan = LARGEST ? !(value <= best) : !(value >= best);
    if (better_or_nan & (best == best)) {  // once `best` is a NaN, nothing replaces it
      best = value;
      best_position = position;
    }
  }
  TOPKLAB_DEVICE void finish(bool saw_any, Position offset) {
    slots.cells[0] = saw_any ? Ranking::entry_of(narrowed<Format>(best), best_position + offset) : Entry(0);
  }
};

using Accumulator = Conditional<EXTREME && HAS_INDICES, RunningExtreme, RunningTopK>;

}  // namespace topklab
