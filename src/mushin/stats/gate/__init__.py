"""Whether paired runs got worse.

Scores are arrays of seeds by slots, signed so that higher is worse. A slot is one metric at one
step, and the slots of a curve lie side by side in the order of their steps.
"""
