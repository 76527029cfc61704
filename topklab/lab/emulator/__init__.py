"""Running real device source on the CPU: CUDA C++ through g++, and Triton in its interpreter."""
