# Tuned for latency on the NVIDIA H200. Weights and buffers: 272.1 MiB -> 328.3 MiB. Worst error 5.4e-03.
#
# shape     GPU ms          latency ms
# batch=1   1.011 -> 0.654  1.139 -> 0.741
# batch=8   1.466 -> 0.976  1.968 -> 1.379
# batch=32  4.221 -> 2.574  5.119 -> 3.329
#
# Each option over the best before it; below 1 is a gain.
# option                          GPU time  a call  memory  outcome
# a fixed profile for each shape  0.86      0.89    1.05    kept
# rewrite patches                 0.88      0.89    0.98    kept
# rewrite sequence_first          0.93      0.96    0.94    kept
# rewrite tanh_gelu               0.94      0.96    1.00    kept
# fuse attention                  1.02      1.01    1.00    no gain
# optimization_level 5            1.00      1.00    1.00    no gain
# aux_streams 2                   1.00      0.99    1.00    no gain
# no CUDA graphs                  1.04      1.06    1.00    no gain
# split batch=8                   1.00      0.93    1.26    kept
# split batch=32                  1.04      0.94    1.25    kept

extends: vit-base.yaml
build:
  profiles:
  - batch: {min: 1, opt: 8, max: 32}
  - {batch: 1}
  - {batch: 8}
  - {batch: 32}
  - {batch: 4}
  - {batch: 16}
cleanup:
  rewrite: [patches, sequence_first, tanh_gelu]
runtime:
  split: [8, 32]
