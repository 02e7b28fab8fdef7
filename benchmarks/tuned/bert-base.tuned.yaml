# Tuned for latency on the NVIDIA H200. Weights and buffers: 280 MiB -> 296.2 MiB. Worst error 3.6e-03.
#
# shape     GPU ms          latency ms
# batch=1   0.649 -> 0.433  0.689 -> 0.472
# batch=8   1.689 -> 0.679  1.807 -> 0.775
# batch=32  2.989 -> 1.738  3.339 -> 2.025
#
# Each option over the best before it; below 1 is a gain.
# option                          GPU time  a call  memory  outcome
# a fixed profile for each shape  0.71      0.72    1.00    kept
# rewrite sequence_first          0.84      0.86    1.06    kept
# rewrite tanh_gelu               0.93      0.93    1.00    kept
# fuse attention                  0.94      0.95    0.98    another is better
# optimization_level 5            1.00      1.00    1.00    no gain
# aux_streams 2                   1.00      0.99    1.00    no gain
# no CUDA graphs                  1.13      1.14    1.00    no gain

extends: bert-base.yaml
build:
  profiles:
  - batch: {min: 1, opt: 8, max: 32}
  - {batch: 1}
  - {batch: 8}
  - {batch: 32}
cleanup:
  rewrite: [sequence_first, tanh_gelu]
