# Small CPU jobs. Add yours with hydra.launcher.partition=NAME.
defaults:
  - submitit_slurm

timeout_min: 30
cpus_per_task: 2
mem_gb: 4
