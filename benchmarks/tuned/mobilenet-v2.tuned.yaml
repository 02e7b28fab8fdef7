# Tuned for latency on the NVIDIA H200. Weights and buffers: 145.3 MiB -> 264.6 MiB. Worst error 2.4e-03.
#
# shape     GPU ms          latency ms
# batch=1   0.222 -> 0.195  0.298 -> 0.274
# batch=8   0.362 -> 0.292  0.805 -> 0.676
# batch=32  0.901 -> 0.642  1.785 -> 1.538
#
# Each option over the best before it; below 1 is a gain.
# option                          GPU time  a call  memory  outcome
# a fixed profile for each shape  0.80      0.88    1.03    kept
# optimization_level 5            1.00      0.97    1.00    no gain
# aux_streams 2                   1.00      1.03    1.00    no gain
# no CUDA graphs                  1.62      1.55    1.00    no gain
# split batch=8                   1.00      0.91    1.89    kept
# split batch=32                  1.00      1.12    1.81    no gain

extends: mobilenet-v2.yaml
build:
  profiles:
  - batch: {min: 1, opt: 8, max: 32}
  - {batch: 1}
  - {batch: 8}
  - {batch: 32}
  - {batch: 4}
runtime:
  split: [8]
