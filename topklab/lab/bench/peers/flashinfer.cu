// FlashInfer's top-k through its own dispatch, in its fastest mode: any ties, not repeatable.
#include "call.cuh"

// topk.cuh uses math.cuh without including it.
#include <flashinfer/math.cuh>
#include <flashinfer/topk.cuh>

extern "C" int run_flashinfer(Call* call) {
  using namespace flashinfer::sampling;
  if (!call->workspace) {
    call->workspace_bytes = 1 << 20;  // the row states, which must start as zeros
    return cudaSuccess;
  }
  return TopKDispatch<ELEMENT, int32_t>(call->x, call->indices, call->values, call->rows, call->k, call->n,
                                        static_cast<RadixRowState*>(call->workspace), call->sorted, false,
                                        TopKTieBreak::None, call->stream);
}
