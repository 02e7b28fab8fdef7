extends: resnet-50.yaml
cleanup:
  rewrite: [stem]
build:
  profiles:
    - batch: {min: 1, opt: 8, max: 32}
    - batch: 1
    - batch: 8
    - batch: 32
