"""What a GPU needs beside its tensors."""

from typing import TypeVar

from steptime.arrays import Array

# The CUDA context, NCCL's buffers and the allocator's slack hold no tensors.
RUNTIME_BYTES = 3 * 2**30
FRAGMENTATION = 0.05
Sizes = TypeVar("Sizes", float, Array)


def needed_bytes(tensor_bytes: Sizes) -> Sizes:
    """The GPU memory that a run needs, to allocate this much."""
    return tensor_bytes * (1 + FRAGMENTATION) + RUNTIME_BYTES


def usable_bytes(memory_bytes: int) -> int:
    """What tensors may take of a GPU with this much."""
    return max(int((memory_bytes - RUNTIME_BYTES) / (1 + FRAGMENTATION)), 1)
