"""The parts of a process's GPU memory, and what readers are shown for each."""

PARTS = {
    "context": "CUDA context",
    "libraries": "libraries",
    "weights": "weights",
    "activations": "activations and workspace",
    "io": "I/O buffers",
    "rest": "unexplained",
}
OWN_PARTS = ("weights", "activations", "io")
"""Those that an engine asks for, as opposed to those that only NVML sees."""
