"""ggml, our kernels, weights and the model families. Synchronous."""
