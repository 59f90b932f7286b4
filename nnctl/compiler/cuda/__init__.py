"""The compiler's back end for NVIDIA GPUs: CUDA C for NVRTC, and products for cuBLAS."""
