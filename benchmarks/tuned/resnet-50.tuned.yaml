# Tuned for latency on the NVIDIA H200. Weights and buffers: 204.2 MiB -> 204.2 MiB. Worst error 1.4e-03.
#
# shape     GPU ms          latency ms
# batch=1   0.717 -> 0.323  0.860 -> 0.431
# batch=8   0.992 -> 0.532  1.595 -> 1.085
# batch=32  1.964 -> 1.204  3.120 -> 2.322
#
# Each option over the best before it; below 1 is a gain.
# option                          GPU time  a call  memory  outcome
# a fixed profile for each shape  0.60      0.77    1.02    kept
# rewrite stem                    0.86      0.90    0.98    kept
# optimization_level 5            1.08      0.98    1.00    no gain
# aux_streams 2                   1.00      1.01    1.00    no gain
# no CUDA graphs                  1.26      1.26    1.00    no gain
# split batch=8                   0.99      0.96    1.71    no gain
# split batch=32                  1.00      0.98    1.66    no gain

extends: resnet-50.yaml
build:
  profiles:
  - batch: {min: 1, opt: 8, max: 32}
  - {batch: 1}
  - {batch: 8}
  - {batch: 32}
cleanup:
  rewrite: [stem]
