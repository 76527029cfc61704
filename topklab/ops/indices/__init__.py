"""`topk_indices`: the winners of each row's window as int32 indices alone, for sparse attention."""
