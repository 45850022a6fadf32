# The primary config of examples/mnist/train.py.
defaults:
  - model: medium
  - method: adam
  - data: digits
  - _self_

seed: 0
steps: 400
batch_size: 64
