"""The trusted side of running notebooks: starting kernels, watching them, surviving them."""
