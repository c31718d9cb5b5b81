# The second paper's Stanford Drone experiment (Table 3, last row). It needs a GPU and the full
# set: the annotations and videos folders, in $DRONEDET_DATA/stanford_drone.
#
#     dronedet train recipes/stanford-drone.yaml -o pedestrians.safetensors
model: enhanced-ssd-vgg16
frames:
  window: 600 # an estimate: our copy of the paper lacks this figure
  short_sides: [300]
  long_side: 300
  augment: ssd
steps: 100000
batch: 32
optimiser: sgd
learning_rate: 0.001
weight_decay: 0.0005
warm_up: 0
drops: [0.6, 0.8] # steps 60,000 and 80,000
gradient_limit: 35
protocol: full
licence: CC BY-NC-SA 3.0
sets:
  - path: ${DRONEDET_DATA}/stanford_drone
    only: [pedestrian]
    credit: Stanford Drone Dataset (CC BY-NC-SA 3.0)
