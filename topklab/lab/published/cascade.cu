// The values-only atomic cascade as proposed for CUB in NVIDIA/cccl issue 8274, faults included, and three
// improvements that can be switched on. We wrote it from a description of the proposal. It includes nothing of
// topklab's, so a copy can be edited and handed to cascade.run(source=...).
//
//   fill_slots   sets k global slots to the sentinel.
//   cascade      inserts each block's share of the input into k shared slots, then those into the global slots.
//   map_back     turns the keys in the global slots back into values.
//
// KEY_BITS (32 or 64), IS_FLOAT and IS_SIGNED describe the input. As published, the other macros are all 0:
//
//   LOWEST_SENTINEL   corrects the sentinel.
//   SHARED_ATOMICS    uses the instructions that are made for shared memory on the shared slots.
//   VECTOR_LOADS      reads 16 bytes at a time. The input must be aligned to that.
//   READ_LAST_SLOT    looks at the last slot before an insertion, to see whether the key can still get in.
#include <cuda/atomic>

#if KEY_BITS == 32
using Key = unsigned;
#else
using Key = unsigned long long;
#endif

constexpr unsigned THREADS = 1024;
constexpr Key ONES = ~Key(0);
constexpr Key TOP_BIT = ~(ONES >> 1);
constexpr Key SIGN = IS_SIGNED ? TOP_BIT : 0;

// Fault: CUB's DefaultKey() is the bits of the value that sorts last, but it is stored as if it were a key.
// Read as one it means -0.0, -1 or the greatest unsigned number, and nothing below that gets in.
constexpr Key DEFAULT_KEY = ONES ^ SIGN;
constexpr Key SENTINEL = LOWEST_SENTINEL ? 0 : DEFAULT_KEY;

// CUB's radix-sort order. Unlike torch's, it puts -0.0 below +0.0, and a NaN with its sign bit set below everything.
__device__ Key to_key(Key bits) { return bits ^ (IS_FLOAT && (bits & SIGN) ? ONES : SIGN); }
__device__ Key to_bits(Key key) { return key ^ (IS_FLOAT && !(key & SIGN) ? ONES : SIGN); }

// libcu++ writes its atomics as inline PTX on a generic address. The compiler does not specialise those for shared
// memory, so a shared slot gets ATOM.E.MAX from atomic_ref, where atomicMax_block gives it the faster ATOMS.
template <cuda::thread_scope SCOPE>
__device__ Key fetch_max(Key* slot, Key key) {
  if (SHARED_ATOMICS && SCOPE == cuda::thread_scope_block) return atomicMax_block(slot, key);
  return cuda::atomic_ref<Key, SCOPE>(*slot).fetch_max(key, cuda::memory_order_relaxed);
}

// Leave the greater key in each slot and carry the smaller on. Returns what falls off the end.
template <cuda::thread_scope SCOPE>
__device__ Key insert(Key key, Key* slots, unsigned count) {
  for (unsigned slot = 0; slot < count; ++slot) {
    const Key found = fetch_max<SCOPE>(slots + slot, key);
    key = found < key ? found : key;
  }
  return key;
}

// Other threads write to the slot meanwhile. It only ever grows, so a stale value just lets a few more keys through.
__device__ Key last_slot(const volatile Key* slots, unsigned k) { return slots[k - 1]; }

// Insert a key into the block's slots unless it is known to lose. Every slot holds at least `threshold`, which as
// published is the last key that fell off for this thread. Returns the new threshold.
__device__ Key offer(Key key, Key threshold, Key* block_slots, unsigned k) {
  if (READ_LAST_SLOT && key > threshold) threshold = last_slot(block_slots, k);
  if (key > threshold) threshold = insert<cuda::thread_scope_block>(key, block_slots, k);
  return threshold;
}

constexpr unsigned VECTOR_BYTES = 16;  // the widest load that a thread has
constexpr unsigned ITEMS_PER_LOAD = VECTOR_LOADS ? VECTOR_BYTES / sizeof(Key) : 1;

struct alignas(ITEMS_PER_LOAD * sizeof(Key)) Load {
  Key items[ITEMS_PER_LOAD];
};

extern "C" __global__ void fill_slots(Key* slots) { slots[threadIdx.x] = SENTINEL; }

// The proposal does not limit k to the block's size, so the threads loop over the slots to fill and to merge them.
// Keep those loops although cascade.run never needs a second trip. They change how ptxas allocates the registers of
// the 64-bit insertion, and so its time.
extern "C" __global__ void __launch_bounds__(THREADS) cascade(const Key* input, unsigned n, Key* slots, unsigned k) {
  extern __shared__ Key block_slots[];
  for (unsigned slot = threadIdx.x; slot < k; slot += THREADS) block_slots[slot] = SENTINEL;
  __syncthreads();

  // Fault: the counter has 32 bits. It overflows if n is within one stride of 2^32, and the loop then reads some
  // elements twice or never ends.
  Key threshold = SENTINEL;
  const unsigned loads = n / ITEMS_PER_LOAD;
  for (unsigned i = blockIdx.x * THREADS + threadIdx.x; i < loads; i += gridDim.x * THREADS) {
    const Load load = reinterpret_cast<const Load*>(input)[i];
#pragma unroll
    for (const Key bits : load.items) threshold = offer(to_key(bits), threshold, block_slots, k);
  }
  if (VECTOR_LOADS && blockIdx.x == 0 && threadIdx.x < n % ITEMS_PER_LOAD) {
    const Key left_over = input[loads * ITEMS_PER_LOAD + threadIdx.x];
    offer(to_key(left_over), threshold, block_slots, k);
  }
  __syncthreads();

  for (unsigned first = threadIdx.x; first < k; first += THREADS) {
    // The global slots are out of order until every block is done, so a key that only ties may still be needed.
    if (READ_LAST_SLOT && block_slots[first] < last_slot(slots, k)) continue;
    // The block has `first` other keys that are no smaller, so this one can skip that many global slots.
    insert<cuda::thread_scope_device>(block_slots[first], slots + first, k - first);
  }
}

extern "C" __global__ void map_back(Key* slots) { slots[threadIdx.x] = to_bits(slots[threadIdx.x]); }
