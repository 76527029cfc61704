from topklab.calls.eager import forget_plans as forget_plans
