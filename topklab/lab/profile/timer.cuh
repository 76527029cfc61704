// The timers behind TOPKLAB_PHASE. Kernels do not include this file: topklab.profile puts it in front of a copy of
// their source, and rewrites each kernel of that copy from
//
//   __global__ void kernel(parameters) { body }
//   __global__ void kernel(parameters, Buffer buffer) { run(buffer, [&] { body }); }
//
// One thread of a block then stamps a clock at each mark, into the block's record in global memory. The idea is that of
// TVM's CudaProfiler and of Triton's Proton. stamps.py reads the records.
//
// Macro: TOPKLAB_TIMER_GROUP_BITS. One block is timed in each group of 2^GROUP_BITS neighbouring blocks.
#pragma once
#include "clocks.cuh"

namespace topklab::timer {

// The two clocks at one moment. From such pairs the host learns the SM's frequency, and the origin of its cycles.
struct Clocks {
  unsigned long long nanoseconds;
  unsigned long long cycles;
};

// The fixed part of a block's record. Its marks follow it.
struct alignas(16) Record {
  Clocks start;
  Clocks end;  // of thread 0
  unsigned sm;
  unsigned marks;          // that thread 0 passed, those that found no room included
  unsigned padding[2];     // keeps the marks aligned
  unsigned warp_ends[32];  // the low words of the cycles at which the warps ended
};

struct alignas(8) Mark {
  unsigned phase;   // the hash of its name in the upper 24 bits, and below them its number plus 1, or 0
  unsigned cycles;  // the low word
};

struct Buffer {
  char* records;        // one for each group of blocks
  unsigned capacity;    // the marks that a record has room for; an even number
  unsigned group_bits;  // only the CuTe DSL's timers read this
};

// A mark can stand in any function, so it cannot be handed its record. It finds it here, in shared memory.
struct alignas(16) Cursor {
  Mark* marks;
  unsigned count;
  unsigned capacity;
};

// The timed block's place in its group changes from group to group. If it were always the first, only the leading
// blocks of clusters would be timed, and those do other work than the rest.
__device__ __forceinline__ bool block_is_timed() {
  constexpr unsigned PLACE_MASK = (1u << TOPKLAB_TIMER_GROUP_BITS) - 1;
  return ((blockIdx.x ^ (blockIdx.x >> TOPKLAB_TIMER_GROUP_BITS)) & PLACE_MASK) == 0;
}

__device__ __forceinline__ Record& record_in(Buffer buffer) {
  const unsigned long long record_bytes = sizeof(Record) + buffer.capacity * sizeof(Mark);
  return *(Record*)(buffer.records + (blockIdx.x >> TOPKLAB_TIMER_GROUP_BITS) * record_bytes);
}

__device__ __forceinline__ void start(Buffer buffer) {
  if (threadIdx.x != 0) return;
  Record& record = record_in(buffer);
  record.start = {global_nanoseconds(), sm_cycles()};
  block_local<Cursor>() = {(Mark*)(&record + 1), 0, buffer.capacity};
}

// Every warp stamps its end, because a block holds its SM until the last one is done.
__device__ __forceinline__ void stop(Buffer buffer) {
  if (threadIdx.x % 32 != 0) return;
  Record& record = record_in(buffer);
  record.warp_ends[threadIdx.x / 32] = sm_cycles();
  if (threadIdx.x != 0) return;
  record.end = {global_nanoseconds(), sm_cycles()};
  record.sm = sm_id();
  record.marks = block_local<Cursor>().count;
}

// The blocks that are not timed run the same code, and skip each mark. A second copy of the body without marks would
// spare them those tests, but the two copies would compete for the instruction cache, which costs far more.
template <typename Body>
__device__ __forceinline__ void run(Buffer buffer, Body body) {
  if (block_is_timed()) start(buffer);
  body();
  if (block_is_timed()) stop(buffer);
}

// The 32-bit FNV-1a hash, with its low byte cleared to make room for a number.
__device__ constexpr unsigned hash_of(const char* name) {
  constexpr unsigned FNV_BASIS = 0x811c9dc5;
  constexpr unsigned FNV_PRIME = 0x01000193;
  unsigned hash = FNV_BASIS;
  for (; *name != 0; ++name) hash = (hash ^ (unsigned char)*name) * FNV_PRIME;
  return hash & ~0xffu;
}

template <unsigned HASH>
__device__ __forceinline__ void mark(int number = -1) {
  if (!block_is_timed() || threadIdx.x != 0) return;
  const unsigned cycles = sm_cycles();
  const Cursor cursor = block_local<Cursor>();
  if (cursor.count < cursor.capacity) cursor.marks[cursor.count] = {HASH | ((number + 1) & 0xffu), cycles};
  block_local<Cursor>().count = cursor.count + 1;
}

}  // namespace topklab::timer

#define TOPKLAB_PHASE(name, ...) ::topklab::timer::mark<::topklab::timer::hash_of(name)>(__VA_ARGS__)
