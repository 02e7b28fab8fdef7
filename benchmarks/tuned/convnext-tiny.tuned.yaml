# Tuned for latency on the NVIDIA H200. Weights and buffers: 266.5 MiB -> 460.7 MiB. Worst error 2.8e-03.
#
# shape     GPU ms          latency ms
# batch=1   0.624 -> 0.490  0.710 -> 0.612
# batch=8   1.191 -> 0.917  2.107 -> 1.508
# batch=32  3.810 -> 2.955  6.011 -> 5.318
#
# Each option over the best before it; below 1 is a gain.
# option                          GPU time  a call  memory  outcome
# a fixed profile for each shape  0.79      0.85    1.01    kept
# rewrite patches                 0.99      0.98    0.99    no gain
# rewrite tanh_gelu               0.98      1.00    1.00    kept
# optimization_level 5            1.00      1.00    1.00    no gain
# aux_streams 2                   1.00      1.01    1.00    no gain
# no CUDA graphs                  1.41      1.58    1.00    no gain
# split batch=8                   1.00      0.85    1.75    kept
# split batch=32                  1.00      0.95    1.72    kept

extends: convnext-tiny.yaml
build:
  profiles:
  - batch: {min: 1, opt: 8, max: 32}
  - {batch: 1}
  - {batch: 8}
  - {batch: 32}
  - {batch: 4}
  - {batch: 16}
cleanup:
  rewrite: [tanh_gelu]
runtime:
  split: [8, 32]
