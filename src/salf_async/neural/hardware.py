"""Selection of the PyTorch device and floating-point type."""

from functools import cache

import torch


@cache
def get_device() -> torch.device:
    """Return the first available device of CUDA, MPS and the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@cache
def get_fast_dtype() -> torch.dtype:
    """Return bfloat16 if the device supports it natively, else float32: emulation is slower."""
    if get_device().type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = get_device().type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32
