# Tuned for latency on the NVIDIA H200. Weights and buffers: 145.3 MiB -> 265.8 MiB. Worst error 2.4e-03.
#
# shape     GPU ms          latency ms
# batch=1   0.222 -> 0.196  0.311 -> 0.283
# batch=8   0.381 -> 0.310  0.897 -> 0.775
# batch=32  0.921 -> 0.661  1.962 -> 1.487
#
# Each option over the best before it; below 1 is a gain.
# option                          GPU time  a call  memory  outcome
# a fixed profile for each shape  0.80      0.89    1.03    kept
# optimization_level 5            1.00      0.98    1.00    no gain
# aux_streams 2                   1.00      1.01    1.00    no gain
# no CUDA graphs                  1.70      1.56    1.00    no gain
# split batch=8                   1.00      1.00    1.89    no gain
# split batch=32                  1.00      0.89    1.81    kept

extends: mobilenet-v2.yaml
build:
  profiles:
  - batch: {min: 1, opt: 8, max: 32}
  - {batch: 1}
  - {batch: 8}
  - {batch: 32}
  - {batch: 16}
runtime:
  split: [32]
