_target_: optax.adagrad
learning_rate: 0.3
