method: (1, 2)
seed: 2
lr: 0.5
sizes:
- 8
- 4
