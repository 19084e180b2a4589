"""Quantized ops in integer arithmetic, with the results of TFLite Micro's reference kernels."""
