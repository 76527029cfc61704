// Marks for topklab.profile, which times the phases of a kernel. docs/profiling.md explains how to read the times.
//
//   TOPKLAB_PHASE("filter");        the phase before ends here, and "filter" begins
//   TOPKLAB_PHASE("pass", number);  the same, with a number from 0 to 254 that may be known only at run time
//
// The name must be a string literal, because the host finds it in the source. Thread 0 of a block takes the time, so a
// mark counts only where that thread passes. It may stand in a loop, in a branch, or in any device function.
#pragma once

// A mark compiles to nothing, unless topklab.profile has included timer.cuh first.
#ifndef TOPKLAB_PHASE
#define TOPKLAB_PHASE(...) ((void)0)
#endif
