# The first paper's DOTA experiment (Table VII, last row). It needs a GPU and DOTA-v1.0:
# train and val, each with images and labelTxt, in $DRONEDET_DATA/dota.
#
#     dronedet train recipes/dota.yaml -o dota.safetensors
extends: visdrone.yaml
architecture: { tile: 1200 }
frames:
  window: 1500
  short_sides: [800, 900, 1000, 1100, 1200]
  long_side: 1999
  crop_sides: [320, 476, 512, 640]
  crop_long_side: 800
  detection_crop_side: 800
  balance: false
  augment: flip
steps: 100000
warm_up: 0.01 # 1,000 steps
drops: [0.4, 0.7] # steps 40,000 and 70,000
licence: academic use
sets:
  - path: ${DRONEDET_DATA}/dota
    credit: DOTA-v1.0 (academic use)
