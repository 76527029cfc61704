// What the soundness study's edits of cascade.cu refer to. edits.py puts this in front of that file.

// An atomic max taken apart: another thread's store can land between the load and the store.
template <typename Key>
__device__ Key racy_max(volatile Key* slot, Key key) {
  const Key found = *slot;
  *slot = found < key ? key : found;
  return found;
}

// The walk's counter with fewer bits, so that it wraps on a small input. A stride is a multiple of 1024, so a thread
// that has made more trips than MAX_TRIPS has come back to a position and would never end. It gives up instead,
// and says so by putting the greatest key into the first global slot.
template <int BITS>
struct NarrowCounter {
  static constexpr unsigned MAX_TRIPS = (1u << BITS) / 1024;
  unsigned position;
  unsigned* first_slot;
  unsigned trips = 0;

  __device__ operator unsigned() const { return position; }
  __device__ void operator+=(unsigned stride) {
    position = (position + stride) % (1u << BITS);
    ++trips;
    if (trips > MAX_TRIPS) {
      position = ~0u;
      atomicMax(first_slot, ~0u);
    }
  }
};
