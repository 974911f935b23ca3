"""How many cores each of a worker's threads gives to torch."""

from concurrent.futures import ThreadPoolExecutor

import torch


def use_cores(cores: int) -> None:
    """For the calling thread alone."""
    # Asking first also settles a new thread's count, which torch would otherwise reset later.
    if torch.get_num_threads() != cores:
        torch.set_num_threads(cores)


def prepare_thread(cores: int) -> None:
    use_cores(cores)
    torch.set_flush_denormal(True)  # Adam's decaying moments would slow a CPU severalfold


def side_thread(name: str, cores: int = 1) -> ThreadPoolExecutor:
    """Once OpenMP has more threads than cores it stops spinning, which can halve training speed."""
    return ThreadPoolExecutor(1, name, prepare_thread, (cores,))
