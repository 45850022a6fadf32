# Two processes on this machine.
defaults:
  - joblib

n_jobs: 2
