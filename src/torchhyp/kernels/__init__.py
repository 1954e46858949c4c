"""Wrappers that speed up a function of tensors on CUDA, and call it unchanged elsewhere."""
