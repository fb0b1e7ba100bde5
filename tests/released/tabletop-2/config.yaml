# Each run into this folder writes this file. Use it again as config=FILE.
format_version: 1
scene: tabletop
n: 1
out: /mnt/set
seed: 0
views: 8
shard_size: 256
outputs:
- rgb
image_format: jpg
strength: 1.0
backend: trace
tuned_on: null
objects: null
unit: null
classes: null
distractors: null
distractors_unit: null
fixtures: null
textures: null
hdris: null
layout:
  strength: null
  kind: table
  count: uniform(4, 22, nominal=13.0)
  mix: null
  coverage: log_uniform(0.2, 0.9, nominal=0.424264068712)
  pose: choice(stable, nominal=stable)
  tilt_deg: uniform(0, 15, nominal=0)
  bin: null
  bin_unit: null
  bin_size_m: null
  packing: null
  layers: null
  gap: null
  separators: null
physics:
  strength: null
  friction: uniform(0.35, 0.65, nominal=0.5)
  mass_scale: uniform(0.8, 1.2, nominal=1.0)
  concave: true
clutter:
  strength: null
  enabled: true
  count: uniform(15, 65, nominal=40.0)
  background: uniform(15, 40, nominal=27.5)
  sheets: uniform(0, 10, nominal=5.0)
  occluders: choice(0, 1, 2, 3, weights=[4, 3, 2, 1], nominal=0)
  covers: uniform(0, 5, nominal=2.5)
  foreign: choice(0, 1, 2, 4, weights=[13, 4, 2, 1], nominal=0)
  size: log_uniform(0.35, 2.5, nominal=1)
  distractor_share: uniform(0.3, 0.8, nominal=0.55)
materials:
  strength: null
  parts: null
  classes: {}
  bin: null
  ground: null
  clutter: null
  mismatch: choice(false, true, weights=[12, 1], nominal=false)
  brightness: log_uniform(0.7, 1.4, nominal=1)
  tint: uniform(0, 0.15, nominal=0)
  dirt: normal(0.05, 0.2, nominal=0)
  scratches: normal(0, 0.15, nominal=0)
  texture_scale: log_uniform(0.5, 2, nominal=1)
lighting:
  strength: null
  environment: null
  temperature_k: log_uniform(3900, 8000, nominal=6500)
  lamp_count: choice(0, 1, 2, 3, weights=[2, 5, 2, 1], nominal=1)
  lamp_share: uniform(0.15, 0.85, nominal=0.5)
  lamp_size_deg: log_uniform(4, 50, nominal=20)
  lamp_elevation_deg: uniform(28, 88, nominal=60)
  lamp_shift_mired: uniform(-45, 45, nominal=0)
camera:
  strength: null
  width: 64
  height: 48
  calibration: null
  fov_deg: null
  focal_scale: uniform(0.98, 1.02, nominal=1)
  principal_shift: uniform(-0.01, 0.01, nominal=0)
  distortion_scale: uniform(0.9, 1.1, nominal=1)
  k1: 0
  k2: 0
  p1: 0
  p2: 0
  exposure_ms: null
  readout_ms: null
  elevation_deg: uniform(12, 85, nominal=48.5)
  azimuth_deg: uniform(0, 360, nominal=180.0)
  roll_deg: normal(0, 20, nominal=0)
  aim_offset: uniform(-0.25, 0.25, nominal=0)
  distance_m: null
  part_span: log_uniform(0.07, 0.45, nominal=0.18)
  bin_span: uniform(0.85, 1.25, nominal=1)
  close_up: choice(1, 1.5, 2, 3, weights=[14, 3, 2, 1], nominal=1)
  mount:
    position_m: null
    target_m:
    - 0.0
    - 0.0
    - 0.0
    roll_deg: 0.0
    jitter_m: normal(0, 0.005, nominal=0)
    jitter_deg: normal(0, 1, nominal=0)
backgrounds: null
sensor:
  strength: null
  enabled: true
  haze: normal(0, 0.025, nominal=0)
  motion_blur_px: normal(0, 2, nominal=0)
  motion_angle_deg: uniform(0, 180, nominal=90.0)
  blur_px: log_uniform(0.25, 0.8, nominal=0.4)
  defocus_px: normal(1, 1.2, nominal=0)
  focus_distance_m: null
  chromatic_aberration_px: normal(0, 0.3, nominal=0)
  glare: normal(0, 0.035, nominal=0)
  vignetting: normal(0.15, 0.15, nominal=0.1)
  dust_count: normal(0, 2, nominal=0)
  dust_opacity: log_uniform(0.04, 0.3, nominal=0.109544511501)
  exposure_error_ev: normal(0.15, 0.45, nominal=0)
  color: bayer
  red_gain: uniform(1.9, 2.4, nominal=2.15)
  blue_gain: uniform(1.5, 1.9, nominal=1.7)
  shot_noise: log_uniform(2e-05, 0.001, nominal=0.0001)
  read_noise: null
  pixel_gain_noise: uniform(0.002, 0.012, nominal=0.005)
  column_noise: normal(0, 0.0002, nominal=0)
  white_balance: uniform(0.5, 1.0, nominal=0.8)
  warmth_error_ev: normal(0, 0.15, nominal=0)
  tint_error_ev: normal(0, 0.05, nominal=0)
  saturation: normal(0.97, 0.12, nominal=1)
  gamma: uniform(2.0, 2.8, nominal=2.4)
  contrast: uniform(0, 0.5, nominal=0.2)
  sharpening: normal(0.3, 0.45, nominal=0.3)
  depth:
    enabled: true
    baseline_m: null
    projector_side: choice(right, left, nominal=right)
    noise_px: log_uniform(0.02, 0.15, nominal=0.05)
    step_px: choice(0.03125, 0.0625, 0.125, nominal=0.03125)
    edge_holes: uniform(0.1, 0.9, nominal=0.4)
    shiny_holes: uniform(0.0, 0.8, nominal=0.3)
    dark_holes: uniform(0.0, 0.6, nominal=0.2)
augment:
  strength: null
  enabled: true
  blur_px: normal(0, 0.45, nominal=0)
  brightness: normal(0, 0.02, nominal=0)
  gain: normal(1, 0.05, nominal=1)
  jpeg_quality: choice(100, 85, 75, 60, 40, weights=[75, 9, 8, 5, 3], nominal=100)
render:
  samples: null
  timeout_s: 1800.0
  restart_scenes: 50
  python: null
