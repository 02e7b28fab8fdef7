extends: vit-base.yaml
cleanup:
  rewrite: [patches, sequence_first, tanh_gelu, padded_rows]
build:
  profiles:
    - batch: {min: 1, opt: 8, max: 32}
    - batch: 1
    - batch: 8
    - batch: 32
