# dronedet train weights/thermal.yaml -o weights/thermal.safetensors --overwrite
#
# The gsd is estimated from the median car, taken as 4.5 m long.
model: slpa-rcnn-compact
architecture:
  scout: false
  anchor_sizes: [18, 30, 60, 120]
  anchor_ratios: [0.8, 1.8]
sensor: thermal
steps: 5900
crop: 192
learning_rate: 0.0015
licence: CC BY 4.0
sets:
  # People and cars differ threefold in length, so each is shown at its own magnification.
  - &people
    path: ${DRONEDET_DATA}/thermal
    gsd: 7.5
    zooms: [1.4, 2.6]
    only: [person]
    rotate: 0
    upright: 0.9
    share: 3
    credit: HIT-UAV by Suo, Wang, Zhang, Chen, Zhou and Shi (CC BY 4.0)
  - <<: *people
    zooms: [0.55, 1.3]
    only: [car, othervehicle]
    rename: {car: vehicle, othervehicle: vehicle}
    rotate: 0.5
    upright: 0.3
    share: 1
