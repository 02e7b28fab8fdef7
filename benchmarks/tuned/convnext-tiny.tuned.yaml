extends: convnext-tiny.yaml
cleanup:
  rewrite: [tanh_gelu, padded_rows]
build:
  profiles:
    - batch: {min: 1, opt: 8, max: 32}
    - batch: 1
    - batch: 8
    - batch: 32
