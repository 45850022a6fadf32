_target_: mlp.MLP
_partial_: true  # The task adds the random keys.
width: 128
