# dronedet train weights/farm.yaml -o weights/farm.safetensors --overwrite
#
# No dataset states its resolution. It is estimated from the boxes, taking a sheep as 1.1 m long,
# a cow as 2.2 m and a car as 4.5 m. Without the average with the initial weights, the model takes
# some sheep for cattle.
weights: stages/farm-base.yaml
keep: 0.5
keep_tolerance: 1
update_batch_norm: true
steps: 22000
batch: 32
crop: 128
learning_rate: 0.0012
weight_decay: 0.03
warm_up: 0.02
paste: 0.15
rocks: 0.08
hard_negatives: 0.1
int8_tolerance: 0.01
cache_gb: 8
licence: CC BY-SA 4.0
sets:
  - &sheep
    path: ${DRONEDET_DATA}/sheep
    images: siteA_*
    lengths: { sheep: 1.1 }
    pixels: [19, 54]
    absent: [cattle, vehicle]
    cutouts: true
    near_objects: 0.85
    share: 9
    credit: Aerial Sheep by RIIS (public domain), boxes refined by Cintia Valiente Bermejo
  - <<: *sheep
    images: siteB_*
    absent: [vehicle] # this site has cattle, without boxes
    near_objects: 0.85
    share: 14
  - &cattle
    path: ${DRONEDET_TRAINING_DATA}/cattle_colour
    lengths: { cattle: 2.2 }
    pixels: [25, 76]
    absent: [sheep]
    upright: 0.25
    cutouts: true
    near_objects: 0.9
    share: 23
    credit: CowConter2 by conteganado (CC BY 4.0)
  - <<: *cattle
    path: ${DRONEDET_DATA}/cattle
    upright: 0.4
    cutouts: false
    near_objects: 0.85
    share: 13
    credit: >-
      Aerial Cows (Roboflow 100) by Omar Kapur, wwblodge, Ricardo Jenez, Justin Jeng and
      Jeffrey Day (CC BY 4.0)
  # Animals far larger than they are detected at, so that their parts are learnt as background.
  - <<: *cattle
    path: ${DRONEDET_TRAINING_DATA}/cattle_close
    oversized: true
    pixels: [200, 480]
    absent: [sheep, vehicle]
    cutouts: false
    near_objects: 0.9
    share: 2
  - <<: *sheep
    oversized: true
    pixels: [135, 160]
    cutouts: false
    near_objects: 0.9
    share: 1
  - &vehicles
    path: ${DRONEDET_DATA}/vehicles
    images: kit_*
    gsd: 12.5
    pixels: [28, 90]
    absent: [sheep, cattle]
    rotate: 0.7
    near_objects: 0.65
    share: 6
    credit: KIT AIS (CC BY 3.0), labelled by Yauhen Kharuzhy
  - <<: *vehicles
    images: minsk_*
    gsd: 9
    near_objects: 0.6
    share: 9
    credit: Minsk junctions by Yauhen Kharuzhy and the Minsk OSM community (CC BY-SA)
  - <<: *vehicles
    images: yard_*
    gsd: 5.4
    near_objects: 0.6
    share: 3
    credit: Scrapyard by Ishaan Singh (public domain, as its uploader states)
  - <<: *vehicles
    images: lake_*
    gsd: 4.3
    near_objects: 0.25 # mostly here for its rocks, roofs, boats and water
    share: 5
    credit: Aerial Maritime by Jacob Solawetz (MIT)
  - &background
    path: ${DRONEDET_TRAINING_DATA}/backgrounds
    background: true
    zooms: [0.4, 1.7]
    absent: [sheep, cattle]
    near_objects: 0.7
    share: 9
    credit: >-
      OpenDroneMap's Caliterra and Lewis samples (CC0); Coal Oil Point Reserve by Michele M. Tobias
      and Alex Mandel (CC BY-SA 4.0); Boruszyn by Andrew Zaborowski (CC BY 3.0)
  - <<: *background
    path: ${DRONEDET_TRAINING_DATA}/people_wild
    zooms: [0.45, 1.6]
    near_objects: 0.3
    share: 6
    credit: SARD by Sasa Sambolek and Marina Ivasic-Kos (CC BY 4.0, as its Roboflow copy states)
