// It does nothing. ncu_target.py launches it to show, in ncu's table, where the kernels of one variant end.
extern "C" __global__ void topklab_end_of_job(int) {}
