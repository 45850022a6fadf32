_target_: optax.sgd
learning_rate: 0.1
momentum: 0.9
