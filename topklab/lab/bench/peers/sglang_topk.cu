// SGLang's topk_v2. These are its own launchers, exported for TVM's FFI. `true` is for programmatic dependent launch.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include <deepseek_v4/topk_v2.cuh>

namespace sglang {
TVM_FFI_DLL_EXPORT_TYPED_FUNC(plan, (TopKKernel<true>::plan));
TVM_FFI_DLL_EXPORT_TYPED_FUNC(paged, (TopKKernel<true>::transform_paged));
TVM_FFI_DLL_EXPORT_TYPED_FUNC(ragged, (TopKKernel<true>::transform_ragged));
}  // namespace sglang
