extends: distilbert.yaml
cleanup:
  rewrite: [sequence_first, tanh_gelu]
build:
  profiles:
    - batch: {min: 1, opt: 8, max: 32}
    - batch: 1
    - batch: 8
    - batch: 32
