"""What Crosslane has to know of the other GPU libraries in a process."""

import os
import sys


def nvrtc_folders() -> list[str]:
    """Where NVIDIA's wheels and conda put NVRTC. The extras `cu12` and `cu13` install those wheels, as PyTorch does."""
    sites = [site for site in sys.path if os.path.isabs(site)]
    wheels = [os.path.join(site, "nvidia", wheel, "lib") for site in sites for wheel in ("cu13", "cuda_nvrtc")]
    return [*wheels, os.path.join(sys.prefix, "lib")]


def release_caches() -> bool:
    """Has PyTorch and CuPy give back the GPU memory that they keep for later. Says whether either is in use."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch:
        torch.cuda.empty_cache()
    if cupy and cupy.is_available():
        cupy.get_default_memory_pool().free_all_blocks()
    return bool(torch or cupy)
