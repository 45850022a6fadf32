method: adam
seed: 2
lr: 0.5
sizes:
- 8
- 4
