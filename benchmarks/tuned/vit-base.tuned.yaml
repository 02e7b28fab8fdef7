extends: vit-base.yaml
cleanup:
  rewrite: [patches, sequence_first, tanh_gelu]
build:
  profiles:
    - batch: {min: 1, opt: 8, max: 32}
    - batch: 1
    - batch: 8
    - batch: 32
    - batch: 16
runtime:
  split: [32]
