# dronedet train weights/farm-ssd.yaml -o weights/farm-ssd.safetensors --overwrite
extends: stages/farm-wide.yaml
model: enhanced-ssd-compact
steps: 4500
