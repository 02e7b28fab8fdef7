model:
  factory: ../models/seeded.py:bert_base
inputs:
  input_ids: {shape: [batch, 128], dtype: int64, range: [0, 30521]}
  attention_mask: {shape: [batch, 128], dtype: int64}
build:
  precision: fp16
  profiles:
    - batch: {min: 1, opt: 8, max: 32}
