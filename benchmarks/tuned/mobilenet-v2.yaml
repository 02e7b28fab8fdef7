model:
  factory: ../models/seeded.py:mobilenet_v2
inputs:
  pixel_values: {shape: [batch, 3, 224, 224]}
build:
  precision: fp16
  profiles:
    - batch: {min: 1, opt: 8, max: 32}
