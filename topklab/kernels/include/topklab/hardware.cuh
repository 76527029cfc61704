// The instructions that CUDA C++ has no name for. All inline PTX of the shared primitives is here.
#pragma once
#include "topklab/types.cuh"

namespace topklab {

template <typename T>
TOPKLAB_DEVICE T& dynamic_shared() {
  extern __shared__ uint4 dynamic_shared_memory[];
  return *reinterpret_cast<T*>(dynamic_shared_memory);
}

// The greater of two floats, or NaN if either is one.
TOPKLAB_DEVICE float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

TOPKLAB_DEVICE float half_to_float(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Start moving a 128-byte line into L2.
TOPKLAB_DEVICE void prefetch_line(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

// In a kernel that was launched early: wait until the kernel before it in the stream has ended and its writes show.
TOPKLAB_DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Let the next kernel in the stream be scheduled, if it is one that launches early. It still waits for our end.
TOPKLAB_DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A barrier over all threads of a cluster, in two halves. It orders their memory accesses. From sm_90 on.
TOPKLAB_DEVICE void cluster_arrive() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive;" ::: "memory");
#endif
}

TOPKLAB_DEVICE void cluster_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
}

// The same shared-memory object in another block of the cluster.
template <typename T>
TOPKLAB_DEVICE T* in_block(T* mine, u32 block) {
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(mine) : "r"(block));
#endif
  return mine;
}

}  // namespace topklab
