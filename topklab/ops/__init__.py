"""A folder for each operator: its public function, its `Operator`, its twin, and kernels that only it uses."""
