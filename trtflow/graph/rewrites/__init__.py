"""The passes of `cleanup.rewrite`, which suit some GPUs and models. Each returns how many places it changed."""

FUSION_NEEDED = {"stem": None, "patches": None, "sequence_first": "attention", "tanh_gelu": "gelu"}
"""Each rewrite, and the fusion whose operator it starts from."""
