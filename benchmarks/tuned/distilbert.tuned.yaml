# Tuned for latency on the NVIDIA H200. Weights and buffers: 183.7 MiB -> 210 MiB. Worst error 3.2e-03.
#
# shape     GPU ms          latency ms
# batch=1   0.370 -> 0.220  0.411 -> 0.267
# batch=8   0.775 -> 0.341  0.928 -> 0.385
# batch=32  1.733 -> 0.804  3.144 -> 2.593
#
# Each option over the best before it; below 1 is a gain.
# option                          GPU time  a call  memory  outcome
# a fixed profile for each shape  0.68      0.71    1.06    kept
# rewrite sequence_first          0.84      0.87    1.08    kept
# rewrite tanh_gelu               0.93      0.94    1.00    kept
# fuse attention                  0.94      0.93    0.97    another is better
# optimization_level 5            1.00      1.00    1.00    no gain
# aux_streams 2                   1.00      1.01    1.00    no gain
# no CUDA graphs                  1.08      1.20    1.00    no gain

extends: distilbert.yaml
build:
  profiles:
  - batch: {min: 1, opt: 8, max: 32}
  - {batch: 1}
  - {batch: 8}
  - {batch: 32}
cleanup:
  rewrite: [sequence_first, tanh_gelu]
