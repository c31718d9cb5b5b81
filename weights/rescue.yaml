# dronedet train weights/rescue.yaml -o weights/rescue.safetensors --overwrite
#
# VisDrone's gsd is estimated from its median person, taken as 1.7 m tall.
model: slpa-rcnn-compact
architecture:
  scout: false
  blocks: [2, 2, 2, 1]
  anchor_sizes: [16, 28, 56, 112]
  anchor_ratios: [0.8, 2]
steps: 6300
crop: 192
learning_rate: 0.0015
licence: CC BY-NC-SA 3.0 (non-commercial)
sets:
  - path: ${DRONEDET_DATA}/visdrone
    gsd: 6.7
    zooms: [0.8, 1.9]
    only: [pedestrian, people, car, van, truck, bus]
    rename: {pedestrian: person, people: person, car: vehicle, van: vehicle, truck: vehicle, bus: vehicle}
    near_objects: 0.85
    rotate: 0
    upright: 0.85
    share: 88
    credit: VisDrone2019-DET by the AISKYEYE team, Tianjin University (non-commercial)
  - &above
    path: ${DRONEDET_DATA}/vehicles
    images: minsk_*
    gsd: 9
    pixels: [36, 100]
    share: 6
    credit: Minsk junctions by Yauhen Kharuzhy and the Minsk OSM community (CC BY-SA)
  - <<: *above
    images: lake_*
    gsd: 4.3
    near_objects: 0.1 # here for its rocks, trees and water
    absent: [person]
    credit: Aerial Maritime by Jacob Solawetz (MIT)
