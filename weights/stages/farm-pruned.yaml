# The second of the four stages that farm.yaml trains.
extends: farm-wide.yaml
model: null
weights: farm-wide.yaml
prune:
  widths: [32, 96, 160, 256]
  inner_widths: [32, 64, 128, 128]
steps: 11400
learning_rate: 0.0013
paste: 0.35
rocks: 0.3
