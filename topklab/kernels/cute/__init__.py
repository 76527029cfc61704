"""The design of PyTorch's CuTe DSL override of aten::topk: `register`, `radix` and `radix_deterministic`."""
