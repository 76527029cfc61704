"""topklab.profile: where a call's time goes, and what its kernels are made of."""
