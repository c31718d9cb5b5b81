# The first paper's VisDrone experiment (Table V, last row). It needs a GPU and the full set:
# VisDrone2019-DET-train and VisDrone2019-DET-val, unpacked in $DRONEDET_DATA/visdrone.
#
#     dronedet train recipes/visdrone.yaml -o visdrone.safetensors
model: slpa-rcnn-r50
architecture: { tile: 2000 }
zoom: cascade
frames:
  short_sides: [800, 900, 1000, 1100, 1200]
  long_side: 1999
  crop_sides: [320, 476, 512, 640]
  crop_long_side: 800
  detection_crop_side: 800
  balance: false
  augment: flip
steps: 180000
batch: 4
optimiser: sgd
learning_rate: 0.007071
weight_decay: 0.0001
warm_up: 0.005556 # 1,000 steps
drops: [0.555556, 0.777778] # steps 100,000 and 140,000
gradient_limit: 35
protocol: coco
licence: non-commercial
sets:
  - path: ${DRONEDET_DATA}/visdrone
    credit: VisDrone by the AISKYEYE team, Tianjin University (non-commercial)
