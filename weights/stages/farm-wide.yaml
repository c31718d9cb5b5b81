# The first of the four stages that farm.yaml trains.
#
# No set states its resolution. Each gsd is estimated from the set's median box, taking a sheep
# as 1.1 m long, a cow as 2.2 m and a car as 4.5 m.
model: slpa-rcnn-compact
steps: 6900
learning_rate: 0.0015
licence: CC BY-SA 4.0
sets:
  - &sheep
    path: ${DRONEDET_DATA}/sheep
    images: siteA_*
    gsd: 1.9
    pixels: [20, 54]
    absent: [cattle, vehicle]
    cutouts: true
    share: 11
    credit: Aerial Sheep by RIIS (public domain), boxes refined by Cintia Valiente Bermejo
  - <<: *sheep
    images: siteB_*
    gsd: 3.5
    pixels: [20, 50]
    absent: [vehicle] # this site has cattle, without boxes
    share: 19
  - path: ${DRONEDET_DATA}/cattle
    gsd: 8.5
    pixels: [24, 70]
    absent: [sheep]
    upright: 0.4
    cutouts: true
    share: 25
    credit: >-
      Aerial Cows (Roboflow 100) by Omar Kapur, wwblodge, Ricardo Jenez, Justin Jeng and
      Jeffrey Day (CC BY 4.0)
  - &vehicles
    path: ${DRONEDET_DATA}/vehicles
    images: kit_*
    gsd: 12.5
    pixels: [28, 90]
    absent: [sheep, cattle]
    rotate: 0.7
    near_objects: 0.55
    share: 11
    credit: KIT AIS (CC BY 3.0), labelled by Yauhen Kharuzhy
  - <<: *vehicles
    images: minsk_*
    gsd: 9
    share: 15
    credit: Minsk junctions by Yauhen Kharuzhy and the Minsk OSM community (CC BY-SA)
  - <<: *vehicles
    images: yard_*
    gsd: 5.4
    share: 8
    credit: Scrapyard by Ishaan Singh (public domain, as its uploader states)
  - <<: *vehicles
    images: lake_*
    gsd: 4.3
    near_objects: 0.2 # mostly here for its rocks, roofs, boats and water
    share: 12
    credit: Aerial Maritime by Jacob Solawetz (MIT)
