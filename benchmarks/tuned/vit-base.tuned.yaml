extends: vit-base.yaml
cleanup:
  rewrite: [patches, tanh_gelu]
build:
  profiles:
    - batch: {min: 1, opt: 8, max: 32}
    - batch: 1
    - batch: 8
    - batch: 32
