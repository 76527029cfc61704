// The cascade: k slots that any number of threads insert into at once, with nothing but an atomic max.
//
// A thread carries an entry from slot to slot. At each visit the slot keeps the greater of the two entries, and the
// thread carries the lesser on, so no entry is lost or doubled. A slot only ever grows, so whatever passes it is no
// greater than what it ends up with. Inserting 6:
//
//   the slot before   9   5   2
//   carried to it     6   6   5   2 falls off the end
//   the slot after    9   6   5
#pragma once
#include "topklab/types.cuh"

namespace topklab {

constexpr u64 EMPTY = 0;  // the sentinel: no entry is lower

// One cascade's part of the trace buffer, which launch.py reads: the number of visits, then a Tally per slot,
// the final slots, and the first `capacity` Visits.
struct Recorder {
  struct Tally {
    u64 visits, rivals, visiting;
  };
  struct Visit {
    u64 thread, slot, offered, found, rivals;
  };
  u64* words;
  int k;
  int capacity;

  TOPKLAB_DEVICE Tally* tallies() const { return (Tally*)(words + 1); }
  TOPKLAB_DEVICE u64* final_slots() const { return (u64*)(tallies() + k); }
  TOPKLAB_DEVICE Visit* log() const { return (Visit*)(final_slots() + k); }
  TOPKLAB_DEVICE Recorder at(i64 cascade) const {
    return {words + cascade * ((u64*)(log() + capacity) - words), k, capacity};
  }

  // Returns how many other threads are at the slot.
  TOPKLAB_DEVICE u64 arrive(int slot) const { return atomicAdd(&tallies()[slot].visiting, 1ull); }
  TOPKLAB_DEVICE void leave(const Visit& visit) const {
    Tally& tally = tallies()[visit.slot];
    atomicAdd(&tally.visiting, -1ull);
    atomicAdd(&tally.visits, 1ull);
    atomicAdd(&tally.rivals, visit.rivals);
    const u64 ticket = atomicAdd(words, 1ull);
    if (ticket < capacity) log()[ticket] = visit;
  }
};

enum class Scope { BLOCK, DEVICE };

template <Scope SCOPE, bool PEEKS, bool RECORDS>
struct Cascade {
  u64* slots;
  int k;
  Recorder recorder;
  u32 block;  // of the calling thread, within its row

  TOPKLAB_DEVICE u64 peek(int slot) const { return *(volatile u64*)&slots[slot]; }
  TOPKLAB_DEVICE u64 last() const { return peek(k - 1); }

  // Carry an entry down from a slot below k. Returns what falls off the end.
  TOPKLAB_DEVICE u64 insert(u64 entry, int slot = 0) const {
#pragma unroll 1
    do {
      const u64 found = visit(slot, entry);
      entry = min_of(entry, found);
      ++slot;
    } while (slot < k);
    return entry;
  }

 private:
  // An atomic max that would change nothing is no more than a load, and loads do not queue up at a slot. On shared
  // memory a 64-bit max compiles to a compare-and-swap loop, which starts with such a load anyway.
  TOPKLAB_DEVICE u64 fetch_max(int slot, u64 entry) const {
    if constexpr (SCOPE == Scope::BLOCK) return atomicMax_block(&slots[slot], entry);
    if constexpr (PEEKS) {
      const u64 seen = peek(slot);
      if (seen >= entry) return seen;
    }
    return atomicMax(&slots[slot], entry);
  }

  TOPKLAB_DEVICE u64 visit(int slot, u64 entry) const {
    if constexpr (!RECORDS) return fetch_max(slot, entry);
    const u64 rivals = recorder.arrive(slot);
    const u64 found = fetch_max(slot, entry);
    recorder.leave({u64(block) * blockDim.x + threadIdx.x, u64(slot), entry, found, rivals});
    return found;
  }
};

}  // namespace topklab
