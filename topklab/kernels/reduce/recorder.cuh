// The kernel's side of a trace. launch.py reads what this writes.
#pragma once
#include "team.cuh"

namespace topklab {

// Writes a thread's slots to the trace, one record after another.
struct Recorder {
  i64* next;  // null for a thread without a row
  i64 output_stride;
  int k;

  TOPKLAB_DEVICE Recorder(const Teams& teams, const Member& member, int k) : k(k) {
    const i64 member_stride = 2ll * k * teams.records;
    output_stride = member.count * member_stride;
    next = member.has_row ? teams.trace + member.row * output_stride + member.number * member_stride : nullptr;
  }

  TOPKLAB_DEVICE void record(const Accumulator* outputs) {
    if (!TRACED || !next) return;
#pragma unroll
    for (int output = 0; output < OUTPUTS; ++output) {
      i64* to = next + output * output_stride;
#pragma unroll UNROLLING
      for (int i = 0; i < depth_for(k); ++i) {
        if (i >= k) continue;
        const Entry entry = outputs[output].slots[i];
        to[2 * i] = Ranking::key_of(entry) - (1ull << (BITS<Bits> - 1));  // signed, as the host keeps keys
        to[2 * i + 1] = entry ? i64(Ranking::position_of(entry)) : -1;
      }
    }
    next += 2 * k;
  }
};

}  // namespace topklab
