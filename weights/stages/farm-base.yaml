# The third of the four stages that farm.yaml trains. It has no pasted animals or rocks.
extends: farm-wide.yaml
model: null
weights: farm-pruned.yaml
keep: 0
steps: 4100
learning_rate: 0.0007
