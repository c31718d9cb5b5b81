# dronedet train weights/rescue-open.yaml -o weights/rescue-open.safetensors --overwrite
#
# No dataset states its resolution. It is estimated from the boxes, taking a person's as 1.3 m
# long and a car's as 4.5 m.
weights: stages/farm-base.yaml
inherit_labels: false
update_batch_norm: true
steps: 3723
batch: 32
crop: 128
finish: 0.17
learning_rate: 0.0015
rocks: 0.12
weight_decay: 0.03
warm_up: 0.02
hard_negatives: 0.12
int8_tolerance: 0.015
cache_gb: 8
licence: CC BY-SA 4.0
sets:
  - path: ${DRONEDET_TRAINING_DATA}/people_wild
    lengths: { person: 1.3 }
    pixels: [15, 52]
    upright: 0.25
    near_objects: 0.75
    share: 56
    credit: SARD by Sasa Sambolek and Marina Ivasic-Kos (CC BY 4.0, as its Roboflow copy states)
  - &vehicles
    path: ${DRONEDET_DATA}/vehicles
    images: minsk_*
    gsd: 9
    pixels: [32, 110]
    rotate: 0.7
    near_objects: 0.6
    share: 5
    credit: Minsk junctions by Yauhen Kharuzhy and the Minsk OSM community (CC BY-SA)
  - <<: *vehicles
    images: kit_*
    gsd: 12.5
    near_objects: 0.6
    share: 3
    credit: KIT AIS (CC BY 3.0), labelled by Yauhen Kharuzhy
  - <<: *vehicles
    images: yard_*
    gsd: 5.4
    absent: [person]
    near_objects: 0.6
    share: 2
    credit: Scrapyard by Ishaan Singh (public domain, as its uploader states)
  - <<: *vehicles
    images: lake_*
    gsd: 4.3
    pixels: [45, 160]
    absent: [person]
    near_objects: 0.2 # mostly here for its rocks, roofs, boats and water
    share: 8
    credit: Aerial Maritime by Jacob Solawetz (MIT)
  - &background
    path: ${DRONEDET_TRAINING_DATA}/backgrounds
    background: true
    zooms: [0.45, 1.8]
    absent: [person]
    near_objects: 0.7
    share: 17
    credit: >-
      OpenDroneMap's Caliterra and Lewis samples (CC0); Coal Oil Point Reserve by Michele M. Tobias
      and Alex Mandel (CC BY-SA 4.0); Boruszyn by Andrew Zaborowski (CC BY 3.0)
  - <<: *background
    path: ${DRONEDET_TRAINING_DATA}/cattle_colour
    zooms: [0.5, 1.6]
    near_objects: 0.6
    share: 6
    credit: CowConter2 by conteganado (CC BY 4.0)
  - <<: *background
    path: ${DRONEDET_DATA}/sheep
    zooms: [0.5, 1.5]
    absent: [person, vehicle]
    near_objects: 0.7
    share: 3
    credit: Aerial Sheep by RIIS (public domain), boxes refined by Cintia Valiente Bermejo
