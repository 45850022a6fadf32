_target_: optax.adam
learning_rate: 0.003
