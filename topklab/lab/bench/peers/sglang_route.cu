// SGLang's route_warp for the two layers of the routing study. These are its own launchers, exported for TVM's FFI.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include <moe/route_warp.cuh>

namespace sglang {
using moe::route_warp::RouteWarpKernel;

// The arguments are: experts, k, groups, top groups, scoring, the types of the logits and of the bias, whether there is
// a bias, programmatic dependent launch, and two options that only other models use.
using GptOss = RouteWarpKernel<128, 4, 1, 1, SOFTMAX, bf16_t, float, false, true, false, false>;
using DeepSeekV3 = RouteWarpKernel<256, 8, 8, 4, SIGMOID, float, float, true, true, false, false>;

TVM_FFI_DLL_EXPORT_TYPED_FUNC(gpt_oss, (GptOss::run));
TVM_FFI_DLL_EXPORT_TYPED_FUNC(deepseek_v3, (DeepSeekV3::run));
}  // namespace sglang
