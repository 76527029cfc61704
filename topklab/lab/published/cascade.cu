// The values-only atomic cascade as proposed for CUB in NVIDIA/cccl issue 8274, faults included. Written from a
// description of it. It stands alone, so that a copy can be edited and handed to cascade.run(source=...).
//
// Macros: KEY_BITS (32 or 64), IS_FLOAT, IS_SIGNED, LOWEST_SENTINEL (0 as published, 1 corrected).

#if KEY_BITS == 32
using Key = unsigned;
#else
using Key = unsigned long long;
#endif

constexpr unsigned THREADS = 1024;
constexpr Key ONES = ~Key(0), TOP_BIT = ~(ONES >> 1), SIGN = IS_SIGNED ? TOP_BIT : 0;

// Fault: CUB's DefaultKey() is the bits of the value that sorts last, but it is stored as if it were a key.
// Read as one it means -0.0, -1 or the greatest unsigned number, and nothing below that gets in.
constexpr Key DEFAULT_KEY = ONES ^ SIGN;
constexpr Key SENTINEL = LOWEST_SENTINEL ? 0 : DEFAULT_KEY;

// CUB's radix-sort order. Unlike torch's, it puts -0.0 below +0.0, and a NaN with its sign bit set below everything.
__device__ Key to_key(Key bits) { return bits ^ (IS_FLOAT && (bits & SIGN) ? ONES : SIGN); }
__device__ Key to_bits(Key key) { return key ^ (IS_FLOAT && !(key & SIGN) ? ONES : SIGN); }

// Leave the greater key in each slot and carry the smaller on. Returns what falls off the end.
template <bool SHARED>
__device__ Key insert(Key key, Key* slots, unsigned count) {
  for (unsigned slot = 0; slot < count; ++slot) {
    const Key found = SHARED ? atomicMax_block(slots + slot, key) : atomicMax(slots + slot, key);
    key = found < key ? found : key;
  }
  return key;
}

extern "C" __global__ void fill_slots(Key* slots) { slots[threadIdx.x] = SENTINEL; }

extern "C" __global__ void __launch_bounds__(THREADS) cascade(const Key* input, unsigned n, Key* slots, unsigned k) {
  __shared__ Key block_slots[THREADS];
  if (threadIdx.x < k) block_slots[threadIdx.x] = SENTINEL;
  __syncthreads();

  // Fault: the counter has 32 bits. Within one stride of 2^32 it wraps, and then the loop may never end.
  Key fell_off = SENTINEL;
  for (unsigned i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) {
    const Key key = to_key(input[i]);
    if (key > fell_off) fell_off = insert<true>(key, block_slots, k);
  }
  __syncthreads();

  const unsigned first = threadIdx.x;  // this many of the block's keys are no smaller
  if (first < k) insert<false>(block_slots[threadIdx.x], slots + first, k - first);
}

extern "C" __global__ void map_back(Key* slots) { slots[threadIdx.x] = to_bits(slots[threadIdx.x]); }
