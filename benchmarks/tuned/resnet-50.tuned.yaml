# Tuned for latency on the NVIDIA H200. Weights and buffers: 204.2 MiB -> 336.1 MiB. Worst error 1.4e-03.
#
# shape     GPU ms          latency ms
# batch=1   0.694 -> 0.320  0.786 -> 0.403
# batch=8   0.993 -> 0.535  1.518 -> 0.902
# batch=32  1.967 -> 1.212  3.060 -> 2.234
#
# Each option over the best before it; below 1 is a gain.
# option                          GPU time  a call  memory  outcome
# a fixed profile for each shape  0.62      0.70    1.02    kept
# rewrite stem                    0.86      0.98    0.98    kept
# optimization_level 5            1.08      0.87    1.00    no gain
# aux_streams 2                   1.00      1.02    1.00    no gain
# no CUDA graphs                  1.20      1.37    1.00    no gain
# split batch=8                   1.01      0.89    1.71    kept
# split batch=32                  1.01      0.97    1.66    no gain

extends: resnet-50.yaml
build:
  profiles:
  - batch: {min: 1, opt: 8, max: 32}
  - {batch: 1}
  - {batch: 8}
  - {batch: 32}
  - {batch: 4}
cleanup:
  rewrite: [stem]
runtime:
  split: [8]
