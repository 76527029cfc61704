// The kernel with which `topklab info` tries the compiler and the GPU.

// Nothing of it is used, but every real kernel needs this header to be installed and to compile.
#include "topklab/hardware.cuh"

extern "C" __global__ void probe(int* out) { out[threadIdx.x] = threadIdx.x; }
