// Ordered keys: unsigned integers that compare as the contract ranks elements. The twin of core/keys.py.
//
// A format turns an element's Bits into a Key, and into a Value that the hardware compares in one instruction.
// Formats are named as torch's dtypes.
#pragma once
#include "topklab/hardware.cuh"

namespace topklab {

// A key is the middle of the range plus or minus the magnitude, so the zeros tie. All NaNs are one step above +inf.
template <typename Bits_, Bits_ INFINITY_BITS>
struct FloatFormat {
  using Bits = Bits_;
  using Key = Conditional<sizeof(Bits) == 8, u64, u32>;
  using Value = Conditional<sizeof(Bits) == 8, double, float>;
  static constexpr bool IS_FLOAT = true, IS_HALF = INFINITY_BITS == 0x7c00;
  static constexpr Key SIGN = Key(1) << (BITS<Bits> - 1), INF = INFINITY_BITS;
  static constexpr Key LOWEST = SIGN - INF, HIGHEST_NUMBER = SIGN + INF, HIGHEST = HIGHEST_NUMBER + 1;

  static TOPKLAB_DEVICE Key key(Bits bits) {
    const Key magnitude = bits & (SIGN - 1);
    return magnitude > INF ? HIGHEST : bits & SIGN ? SIGN - magnitude : SIGN + magnitude;
  }
  static TOPKLAB_DEVICE Bits bits(Key key) { return key >= SIGN ? key - SIGN : (SIGN - key) | SIGN; }
  // A zero's key has lost its sign, and a NaN's its payload.
  static TOPKLAB_DEVICE bool key_is_lossless(Key key) { return key != SIGN && key != HIGHEST; }

  static TOPKLAB_DEVICE Value value(Bits bits) {
    if constexpr (sizeof(Bits) > 2) return bit_cast<Value>(bits);
    else if constexpr (IS_HALF) return half_to_float(bits);
    else return bit_cast<float>(u32(bits) << 16);
  }
  static TOPKLAB_DEVICE Value higher(Value a, Value b) {
    if constexpr (sizeof(Value) == 4) return max_or_nan(a, b);
    else return a > b || a != a ? a : b;
  }
  static TOPKLAB_DEVICE Value lower(Value a, Value b) {
    if constexpr (sizeof(Value) == 4) return fminf(a, b);
    else return fmin(a, b);
  }
};

template <typename Bits_, typename Number>
struct IntegerFormat {
  using Bits = Bits_;
  using Key = Conditional<sizeof(Bits) == 8, u64, u32>;
  using Value = Conditional<sizeof(Bits) == 8, i64, int>;
  static constexpr bool IS_FLOAT = false;
  static constexpr Key SIGN = Number(-1) < Number(1) ? Key(1) << (BITS<Bits> - 1) : 0;
  static constexpr Key LOWEST = 0, HIGHEST = Bits(-1), HIGHEST_NUMBER = HIGHEST;

  static TOPKLAB_DEVICE Key key(Bits bits) { return bits ^ SIGN; }
  static TOPKLAB_DEVICE Bits bits(Key key) { return key ^ SIGN; }
  static TOPKLAB_DEVICE bool key_is_lossless(Key) { return true; }
  static TOPKLAB_DEVICE Value value(Bits bits) { return Number(bits); }
  static TOPKLAB_DEVICE Value higher(Value a, Value b) { return max_of(a, b); }
  static TOPKLAB_DEVICE Value lower(Value a, Value b) { return min_of(a, b); }
};

using float16 = FloatFormat<u16, 0x7c00>;
using bfloat16 = FloatFormat<u16, 0x7f80>;
using float32 = FloatFormat<u32, 0x7f800000>;
using float64 = FloatFormat<u64, 0x7ff0000000000000>;
using uint8 = IntegerFormat<u8, u8>;
using int8 = IntegerFormat<u8, signed char>;
using int16 = IntegerFormat<u16, short>;
using int32 = IntegerFormat<u32, int>;
using int64 = IntegerFormat<u64, i64>;

// A format with a direction. A better element has a greater key; keys take BITS<Bits> bits.
template <typename Format_, bool MAXIMIZE>
struct Order {
  using Format = Format_;
  using Bits = typename Format::Bits;
  using Key = typename Format::Key;
  using Value = typename Format::Value;
  static constexpr bool IS_FLOAT = Format::IS_FLOAT, MAXIMIZES = MAXIMIZE;
  static constexpr Key FLIP = MAXIMIZE ? 0 : Bits(-1);
  static constexpr Key WORST = (MAXIMIZE ? Format::LOWEST : Format::HIGHEST) ^ FLIP;
  static constexpr Key BEST_NUMBER = (MAXIMIZE ? Format::HIGHEST_NUMBER : Format::LOWEST) ^ FLIP;

  static TOPKLAB_DEVICE Key key(Bits bits) { return Format::key(bits) ^ FLIP; }
  static TOPKLAB_DEVICE Bits bits(Key key) { return Format::bits(key ^ FLIP); }
  static TOPKLAB_DEVICE bool key_is_lossless(Key key) { return Format::key_is_lossless(key ^ FLIP); }
  static TOPKLAB_DEVICE Value value(Bits bits) { return Format::value(bits); }
  static TOPKLAB_DEVICE Value better(Value a, Value b) { return MAXIMIZE ? Format::higher(a, b) : Format::lower(a, b); }
  // What fills the slots that a short row cannot.
  static TOPKLAB_DEVICE Bits filler() { return Format::bits(MAXIMIZE ? Format::LOWEST : Format::HIGHEST_NUMBER); }

  // may_reach(value(x), cut(least)) is one compare, and true whenever key(x) >= least. It is also true for a NaN,
  // and for the best number when `least` lies beyond it, so what passes still needs the exact test on its key.
  static TOPKLAB_DEVICE Bits bound_bits(Key least) { return bits(min_of(max_of(least, WORST), BEST_NUMBER)); }
  static TOPKLAB_DEVICE Value bound_value(Key least) { return value(bound_bits(least)); }
  static TOPKLAB_DEVICE bool may_reach(Value value, Value cut) { return MAXIMIZE ? !(value < cut) : !(value > cut); }
};

// An entry is a key above an inverted index: unique in its row, greater for the element that a stable sort puts first,
// and never 0, which marks an empty slot. Indices are below 2^index_bits and never all ones. They stand right under
// the key, so that the entries of tied elements spread evenly over the range between two keys.
template <typename Entry_, int KEY_BITS>
struct EntryCodec {
  using Entry = Entry_;
  using Key = Conditional<KEY_BITS <= 32, u32, u64>;
  using Index = Conditional<sizeof(Entry) == 16, u64, u32>;
  static constexpr int KEY_SHIFT = sizeof(Entry) == 4 ? 16 : BITS<Entry> / 2;
  int padding;

  TOPKLAB_DEVICE explicit EntryCodec(int index_bits = KEY_SHIFT) : padding(KEY_SHIFT - index_bits) {}
  TOPKLAB_DEVICE Entry pack(Key key, Index index) const {
    return Entry(key) << KEY_SHIFT | (~(index << padding) & LOW);
  }
  TOPKLAB_DEVICE Index index(Entry entry) const { return (~Index(entry) & LOW) >> padding; }
  static TOPKLAB_DEVICE Key key(Entry entry) { return entry >> KEY_SHIFT; }

 private:
  static constexpr Index LOW = (Entry(1) << KEY_SHIFT) - 1;
};

}  // namespace topklab
